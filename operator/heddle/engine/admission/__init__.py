"""What happens to a pod before it is stored: routing to Heddle, and tenancy."""

#!/bin/sh
# A provider for `heddle agent`. A real one would ask nvidia-smi.
echo "NODE_ATTRIBUTE:cuda,STRING,12.10"

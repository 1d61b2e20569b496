"""The label, annotation and resource names that Heddle reads and writes."""

GROUP = "heddle.dev"
API_VERSION = f"{GROUP}/v1alpha1"

DEFAULT = "default"
SCHEDULER = "heddle"
DEFAULT_SCHEDULER = "default-scheduler"

PARTITION = "heddle.dev/partition"
DECISION = "heddle.dev/decision"
OWNED = "heddle.dev/owned"
EXEMPT = "heddle.dev/exempt"

# A pod with one of these labels asks for Heddle.
ROUTING_LABELS = (PARTITION,)

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
RACK = "topology.heddle.dev/rack"
MIRROR = "kubernetes.io/config.mirror"
CONTROL_PLANE_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")

GPUS = (
    "nvidia.com/gpu",
    "amd.com/gpu",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
    "google.com/tpu",
    "aws.amazon.com/neuron",
)

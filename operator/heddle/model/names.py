"""The label, annotation and resource names that Heddle reads and writes."""

GROUP = "heddle.dev"
API_VERSION = f"{GROUP}/v1alpha1"

DEFAULT = "default"
SCHEDULER = "heddle"
HOME = "kube-system"  # where every run, in a cluster or outside it, finds the Lease and the published configuration
DEFAULT_SCHEDULER = "default-scheduler"

PARTITION = "heddle.dev/partition"
QUEUE = "heddle.dev/queue"
APP = "heddle.dev/app"
GANG = "heddle.dev/gang"
GANG_SIZE = "heddle.dev/gang-size"
TAGS = "heddle.dev/tags"
APP_TAGS = "heddle.dev/app-tags"
PLACEMENT = "heddle.dev/placement"
DECISION = "heddle.dev/decision"
OWNED = "heddle.dev/owned"
GANG_EVICTION = "heddle.dev/GangEviction"  # a pod condition
UNTRACKED = "heddle.dev/untracked"  # on a pod: Heddle has taken JOB_TRACKING off it, to evict it
DRAIN = "heddle.dev/drain"
EXEMPT = "heddle.dev/exempt"
REPORTED = "node.heddle.dev/"  # the prefix of the labels that agents write

# A pod with one of these asks for Heddle.
ROUTING_LABELS = (PARTITION, QUEUE, APP, GANG, GANG_SIZE)
ROUTING_ANNOTATIONS = (PLACEMENT,)

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
RACK = "topology.heddle.dev/rack"
JOB_TRACKING = "batch.kubernetes.io/job-tracking"  # a finalizer
MIRROR = "kubernetes.io/config.mirror"
VOLCANO_GROUP = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
CONTROL_PLANE_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")

# Pods that create or lead the rest of their application.
DRIVER_LABELS = (("spark-role", "driver"), ("ray.io/node-type", "head"))

INDEX_LABELS = ("batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index")

# Devices from ResourceClaims count as a resource with this prefix and their DeviceClass's name.
DEVICES = "deviceclass.resource.kubernetes.io/"
GPUS = (
    *(f"{DEVICES}gpu.{vendor}.com" for vendor in ("nvidia", "amd", "intel")),
    "nvidia.com/gpu",
    "amd.com/gpu",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
    "google.com/tpu",
    "aws.amazon.com/neuron",
)

SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
KEY_PATTERN = rf"^({SUBDOMAIN}/)?{_WORD}$"
VALUE_PATTERN = rf"^({_WORD})?$"

"""The contenders' names, as the JSON, the table and the chart give them."""

DEFAULTS = "pretrain_loader"
ONE_THREAD = "pretrain_loader `--threads 0`"
IO_READ = "pretrain_loader `--io read`"
OVER_BUDGET = "pretrain_loader, with twice the data of its `--map-budget-mib`"
DOCUMENTS = "pretrain_loader, shuffled documents with positions and masks"
MEGATRON_ORDER = "pretrain_loader `--order megatron`"
QUEUE_FULL = "pretrain_loader `--step-time-ms 500`"
COMPUTING = "pretrain_loader `--step-time-ms 5`, 16 rows a step"
ALLOCATIONS = "allocations"
VERIFY = "verify"

TENSORS = "pretrain_loader, tensors"
VIEWS = "pretrain_loader, `views=True`"
MEGATRON_ARRAYS = "pretrain_loader, as Megatron"

LIMIT = "`gather_limit.c`"
FIO = "`fio`"
NUMPY = "NumPy loop"
TORCH = "torch `DataLoader`"
MEGATRON = "Megatron-Core"
GRAIN = "Grain"
LITDATA = "litdata"
STREAMING = "mosaicml-streaming"

ONE_FILE = "one source of one file"
ONE_SOURCE = "one source of 100 files"
MIXTURE = "a mixture of those 100 files"

BASE = "a tenth of the data, at step 10^5"
MORE_TOKENS = "10× the tokens"
MORE_STEPS = "10× the steps"
BASE_DOCUMENTS = "a tenth of the data, `shuffled-documents`"
MORE_DOCUMENTS = "10× the documents, `shuffled-documents`"
SHARDS = "2,500 shards"


def dtype(name: str) -> str:
    return f"`--threads 0 --output-dtype {name}`"


def ranks(count: int) -> str:
    return f"`mpirun -n {count}`"

"""Speed, memory and records. Peers come from .peers, which `make benchmark` fills."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / ".peers"))
os.environ.setdefault("WANDB_MODE", "disabled")
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["WANDB__STATS_COREWEAVE_METADATA_BASE_URL"] = "http://127.0.0.1:9"

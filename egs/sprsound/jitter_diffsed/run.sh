#!/usr/bin/env bash
# JiTTER and DiffSED in one system, on SPRSound.
# Each step is a call of `python -m sed`, spelled out in utils/stages.sh.
set -euo pipefail

preset=small
test_sets="inter"
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/utils/recipe.sh"

if stage -1 "Download the corpus"; then download; fi
if stage 0 "Prepare and check the data"; then prepare; fi
if stage 1 "Decode and resample the audio"; then dump; fi
if stage 2 "Pretrain the context network to undo shuffling"; then warm_up; train pretrain; fi
if stage 3 "Adapt the heads"; then train adapt; fi
if stage 4 "Fine-tune everything"; then train finetune; fi
if stage 5 "Tune post-processing on dev, and export"; then tune finetune; fi
if stage 6 "Decode the test sets"; then decode; fi
if stage 7 "Score and report"; then report; fi

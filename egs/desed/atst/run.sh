#!/usr/bin/env bash
# The CP-JKU system on DESED: a CNN beside ATST-Frame, or beside BEATs with --preset beats.
# Each step is a call of `python -m sed`, spelled out in utils/stages.sh.
set -euo pipefail

preset=paper
test_sets="validation public_eval"
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/utils/recipe.sh"

if stage -1 "Download the corpus"; then download --with_official_tools; fi
if stage 0 "Prepare and check the data"; then prepare; fi
if stage 1 "Decode and resample the audio"; then dump; fi
if stage 2 "First round: train the ensemble"; then earlier_rounds; fi
if stage 3 "Second round: learn from it, the encoder frozen"; then train pretrain; train adapt; fi
if stage 4 "Fine-tune everything"; then train finetune; fi
if stage 5 "Tune post-processing on dev, and export"; then tune finetune; fi
if stage 6 "Decode the test sets"; then decode; fi
if stage 7 "Score and report"; then report; fi

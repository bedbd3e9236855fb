#!/usr/bin/env bash
# Auditory SlowFast on EPIC-Sounds. It names given segments, and detects nothing.
# Each step is a call of `python -m sed`, spelled out in utils/stages.sh.
set -euo pipefail

preset=paper
test_sets="validation"
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/utils/recipe.sh"

if stage -1 "Download the labels"; then download; fi
if stage 0 "Prepare and check the data"; then prepare; fi
if stage 1 "Decode and resample the audio"; then dump; fi
if stage 2 "Train"; then train train; fi
if stage 5 "Export"; then tune train; fi
if stage 6 "Decode the test sets"; then decode; fi
if stage 7 "Score and report"; then report; fi

# shellcheck shell=bash
# Sourced by run.sh before anything runs: load modules or activate an environment here.

export PYTHONUTF8=1 # Names with accents mean the same in every locale.
export PYTHONUNBUFFERED=1

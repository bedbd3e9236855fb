# shellcheck shell=bash disable=SC2154 # utils/recipe.sh sets the variables.

# The challenge's videos have no labels: they are decoded, where their audio is there, not scored.
decode_challenge() {
    [ ! -d "$datadir/detection_test" ] || test_sets=detection_test decode
}

write_submission() {
    "$python" ../local/submission.py "$exp"
}

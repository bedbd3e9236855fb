# shellcheck shell=bash disable=SC2154 # utils/recipe.sh sets the variables.

what_next() {
    local sed_recipes
    sed_recipes="$(printf %q "$python") -m sed"
    cat <<EOF

What to try next, in $PWD:
  see and hear its errors      open $exp/report.html
  find events in any audio     $sed_recipes detect --model $exp/model AUDIO_FILE_OR_FOLDER
  train on your recordings     $sed_recipes new ~/my_sounds --train AUDIO_DIR
  change a setting             ./run.sh --stage 2 --tag wide --train_args "--width 192"
EOF
}

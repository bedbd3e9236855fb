recognise_by: frames
normal_class: Normal
normal_weight: 0.3  # the Score weighs findings as much as normal breaths, which are 3.4 times as many

max_steps: 1500
select_from: teacher

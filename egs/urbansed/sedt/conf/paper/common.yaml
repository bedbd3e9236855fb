# SEDT as published.
include: ../../../diffsed/conf/paper
method: SEDT
decoder: sedt
num_queries: 10
select_by: event_f1

include: ../../../diffsed/conf/small
method: SEDT
decoder: sedt

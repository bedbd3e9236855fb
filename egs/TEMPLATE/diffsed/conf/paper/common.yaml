include: ../../../../conf/diffsed/paper

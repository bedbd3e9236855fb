include: ../../../../conf/diffsed/small

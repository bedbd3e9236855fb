include: ../../../../conf/crnn/small

max-num-seqs: 128

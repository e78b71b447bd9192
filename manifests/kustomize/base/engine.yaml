max-num-seqs: 32

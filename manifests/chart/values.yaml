model: Qwen/Qwen3-0.6B
maxNumSeqs: 64
requestLimit: 32

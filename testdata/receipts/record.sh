#!/bin/sh
# Records one device's receipts. Run it from the root of the repository:
#   testdata/receipts/record.sh ./ggmlcap testdata/receipts/cpu --backend cpu --target cpu-avx2
set -eu
ggmlcap=$1
folder=$2
shift 2
blocks=testdata/golden/blocks.gguf

"$ggmlcap" check testdata/golden/tiny-moe.gguf --receipts "$folder" --tokens 1,8,40 "$@" \
  --only '^(token_embd|output|blk\.0\.(ffn_up_exps|ffn_down_exps))\.'
"$ggmlcap" check $blocks --receipts "$folder" --tokens 3 --only '^(Q8_0|IQ2_XS|MXFP4)\.w$' "$@"
"$ggmlcap" run dense_gate_up_silu_pair --receipt "$folder/gate-up.json" "$@" \
  --in w=$blocks:Q5_K.w --in w2=$blocks:Q5_K.w --in x=$blocks:x
"$ggmlcap" run skip_layer_norm --receipt "$folder/skip-layer-norm.json" "$@" --attr epsilon=1e-5 \
  --in x=testdata/golden/tiny-dense.gguf:blk.0.attn_norm.weight --in skip=testdata/golden/tiny-dense.gguf:blk.0.ffn_norm.weight \
  --in scale=testdata/golden/tiny-dense.gguf:output_norm.weight
"$ggmlcap" run gemm --receipt "$folder/gemm.json" "$@" --attr trans_b=1 --attr activation=gelu \
  --in a=$blocks:x --in b=$blocks:x

# Every command in a fenced block of README.md or docs/ is in one of these two lists.

# With its exit code. The files that a page names are in examples/, in files/<page>/, or on the page itself.
run:
  # README.md
  tilewright verify examples/softmax_unmasked.py --contract softmax: 1
  tilewright forge softmax --out forged: 0
  tilewright doctor: 0
  tilewright contracts list: 0
  tilewright contracts show swiglu: 0
  tilewright verify examples/swiglu_jit.py:swiglu --contract swiglu --target H100: 0
  tilewright contracts new examples/torch_ops.py:bias_relu --input 'x[M,N]' --input 'bias[N]' --out relu_contract.py: 0
  tilewright kernels export relu_contract.py --kernel examples/bias_relu_kernel.py --target H100 --out fast_ops.py: 0
  tilewright eval kernels.yaml --target H100 --save baseline.json: 0
  tilewright eval kernels.yaml --target H100 --baseline baseline.json --junit junit.xml: 0
  # agent.md
  tilewright forge swiglu --target H100 --model relay:exchange: 0
  tilewright runs: 0
  tilewright runs show last: 0
  tilewright runs card last --out repair.md: 0
  tilewright knowledge add repair.md: 0
  # ascend.md
  tilewright kernels list --target ascend: 0
  tilewright ask "porting from CUDA" --backend ascend: 0
  tilewright profile --msprof profile: 0
  # assistants.md
  tilewright mcp install claude-code: 0
  # backends.md
  tilewright targets: 0
  tilewright kernels list --target hip: 0
  # contracts.md
  tilewright contracts show attention_fwd: 0
  tilewright contracts show T.gemm: 0
  tilewright contracts check examples/own_contract.py: 0
  # evals.md
  tilewright eval kernels.yaml --target H100 --baseline baseline.json --junit junit.xml --html report.html: 0
  pytest test_kernels.py: 0
  # formats.md
  tilewright kernelbench import KernelBench/level1 --out problems: 0
  tilewright kernelbench export forged/kb19_relu.py --contract problems/kb19_relu.py --out relu_new.py: 0
  tilewright flashinfer import flashinfer_trace --only rmsnorm_h4096 --out problems: 0
  tilewright flashinfer export kernel.py --contract problems/rmsnorm_h4096.py --out flashinfer_trace --author you: 0
  # kernels.md
  tilewright kernels list --target H100: 0
  tilewright kernels export swiglu --target H100 --out my_swiglu.py: 0
  # knowledge.md
  tilewright ask "softmax is wrong when the length is not a multiple of the tile": 0
  tilewright knowledge show padding-in-max-and-softmax: 0
  tilewright knowledge check alloc-var: 0
  tilewright knowledge add gpu-notes/: 0
  tilewright knowledge check --team: 0
  # own-operators.md
  tilewright contracts new ops.py:my_norm --input 'x[M,N]' --input 'bias[N]' --out norm_contract.py: 0
  # own-repo.md
  cd examples/own_repo: 0
  tilewright init --target H100 --target hip:gfx942 --target ascend: 0
  tilewright contracts new --like acme_ops/activations.py:soft_cap: 0
  tilewright verify soft_cap: 0
  tilewright bundle soft_cap --target H100 --out bundle: 0
  # plug-ins.md
  pip install ./examples/plug_in: 0
  tilewright targets --target acme: 0
  # sim.md
  tilewright sim examples/swiglu_jit.py: 0
  pytest --tilewright-sim tests/: 0
  # speed.md
  tilewright tune swiglu --target H100: 0
  tilewright bench swiglu --out results: 0
  # verifying.md
  tilewright verify examples/softmax_unmasked.py --contract softmax --target H100: 1
  python check.py: 0
  tilewright verify examples/softmax_unmasked.py --contract softmax --case M=1,N=1,dtype=float16,values=signed,seed=0: 1
  # workers.md
  tilewright eval library --only swiglu --target H100 --jobs 2: 0
  # wrappers.md
  tilewright verify examples/swiglu_jit.py:swiglu --contract swiglu --bind 'block=512' --domain 'N%8==0,dtype=float16': 0

# Patterns, under the reason.
cannot run:
  It needs a provider's key, or a model server:
    - "* --model openai:NAME*"
    - "* --model anthropic:NAME*"
  It needs a GPU or an NPU, or results from one:
    - "python bundle/run.py"
    - "tilewright bundle --import *"
    - "msprof *"
  It needs a Ray cluster. tests/workers starts one:
    - "* --ray *"
  It sets up or tests this checkout, and so would run itself. tests/cli runs the demo's script:
    - "make demo"
    - "make test"
  It rewrites files of this checkout:
    - "make docs"
    - "tilewright kernels sweep *"
  It downloads the dependencies. tests/robustness installs a wheel, an sdist and a git URL:
    - "pip install */path/to/tilewright"
  It is part of setting up a HIP compiler, from downloads, in the home folder:
    - "*~/hip*"
    - "dpkg -x *"
  It is how a measured figure was made, and takes hours:
    - "python -m tilewright.evals.mutation *"
    - "tilewright bench --jobs 14"

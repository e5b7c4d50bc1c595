# Tilewright's public surface. Nothing here may disappear or change. Every module, member or key that is not named is
# internal, and may change. That holds for these keys too, although they are printed:
#   Reply.message, Attempt.exchange, runs show.exchanges, eval.results.terms, bench.kernels.key.
# Brackets hold what is positional or required, `...` marks a flag that repeats, and key=Name points into `records`.
# A bare =Name stands for all of that record's keys.
# An operator has its signature, dtypes and kinds of values, and is in tilewright.ops. `make docs` lists what was added.
python:
  tilewright: [Answer, Contract, Finding, Forged, NotSimulated, SimulationError, UsageError, Verdict, ask, authoring,
    contract, extern, forge, load_contract, ops, plug_in, simulate, testing, verify]
  tilewright.ask: [(text), limit=3, backend=None, kind=None]
  tilewright.authoring: [Contract, Dim, Option, Range, Operand, Values, Workload, Peer, Mistake, LARGE, TINY, normal,
    integers, codes, constant, outlier, ramp, mixed_rows, with_zeros, FLOAT32, FEW_OPERATIONS, summation, exponential,
    Miss, holds, equal, between, within, derived_contract, like_contract]
  tilewright.authoring.Contract: [needs name family summary maths dims inputs outputs accuracy flops values workloads
      reference, aliases, constraints, attributes, dtypes, views, empty, valid, traffic, matrix_units, peers, mistakes,
    sources, error, judge, widen_window, judging_cost]
  tilewright.authoring.Dim: [needs name meaning, range, tiled, small, window]
  tilewright.authoring.Option: [needs name meaning range tried]
  tilewright.authoring.Range: [needs nothing, min, max, multiple_of, values]
  tilewright.authoring.Operand: [needs name shape, dtype, meaning, in_place, gathered, usual]
  tilewright.authoring.Values: [needs name meaning patterns]
  tilewright.authoring.Workload: [needs dims name, attributes, dtype, layout]
  tilewright.authoring.Peer: [needs name kind call, applies, prepare]
  tilewright.authoring.Mistake: [needs what call]
  tilewright.authoring.normal: [(scale=1.0 mean=0.0)]
  tilewright.authoring.integers: [(scale=4.0)]
  tilewright.authoring.codes: [(low=0 high=255)]
  tilewright.authoring.constant: [(value)]
  tilewright.authoring.outlier: [(height scale=1.0)]
  tilewright.authoring.ramp: [(rise)]
  tilewright.authoring.mixed_rows: [()]
  tilewright.authoring.with_zeros: [()]
  tilewright.authoring.summation: [(terms)]
  tilewright.authoring.exponential: [(magnitude)]
  tilewright.authoring.Miss: [(tensor index got want bound wrong checked rule='')]
  tilewright.authoring.holds: [(name got right rule)]
  tilewright.authoring.equal: [(name got want rule='')]
  tilewright.authoring.between: [(name got low high rule='')]
  tilewright.authoring.within: [(name got want error form rule='')]
  tilewright.authoring.derived_contract: [(file function **fields), judge=None, seal='']
  tilewright.authoring.like_contract: [(file kernel **fields), 'target=''cuda:sm_90a''', bind=None, seal='']
  tilewright.contract: [(*inputs), outputs=(), in_place=(), attributes=None, constraints=(), dtypes=(), shapes=(),
    backward=False, judge=None, allow=(), name=None]
  tilewright.extern: [(name)]
  tilewright.forge: [(contract target=None **options), shapes=(), fresh=False, progress=None]
  tilewright.load_contract: [(name)]
  tilewright.plug_in: [Backend, Fault, Program, calls]
  tilewright.plug_in.Fault: [(code message place=None **element)]
  tilewright.plug_in.calls: [(root)]
  tilewright.simulate: [(kernel), out_idx=None, 'target=''cuda:sm_90a''', budget=60.0, compiled=False, inspect=None,
    reachable=()]
  tilewright.testing: [Case, assert_accepted, assert_passes, cases]
  tilewright.testing.assert_accepted: [(kernel contract target=None), shapes=(), require=None, domain=None, bind=None,
    views=(), empty=()]
  tilewright.testing.assert_passes: [(case), baseline=None]
  tilewright.testing.cases: [(suite *targets)]
  tilewright.verify: [(kernel contract target=None), shapes=(), effort='default', require=None, schedule=None, case=None,
    domain=None, bind=None, views=(), empty=(), device=True, progress=None]
  tilewright.forge, options: [model=None, base_url=None, out=forged, start=None, start_target=None, attempts=4,
    tokens=None, seconds=None, reply_tokens=None, relay_timeout=1800, request_timeout=600, candidates=1, optimise=None,
    lookups=3, tool_calling=True, cards=True, library=True, withhold=False, allow_narrowing=None, tune=True, gradients=True,
    effort=default, require=None]
members:
  Contract: [name, family, summary, dims, attributes, dtypes, inputs, outputs, workloads, origin, hash]
  Verdict: [address]
  Case: [name, kind]
  Miss: [tensor, index, got, want, bound, wrong, checked, rule]
  Backend: [target, hardware, guide, check, missing_lowering, missing_toolchain, missing_device]
  Program: [function, target]
  Call: [op, args, dtype]
  Statement: [place]
  Rows: [normal, column, width, below, chance, chosen_column]
  Format: [name, bytes, unit, largest, floor]
  Simulated: [tiles, summary]
  Elements: [load, store, dtype]
  SimulationError: [code, file, line]
  Answer: [cards, notes]
  an exported function: [operator]
commands:
  tilewright: [(), --version]
  tilewright verify: ['([KERNEL])', --contract, --target, --effort, --require, --shape..., --schedule, --case, --domain...,
    --bind..., --views..., --empty..., --device, --no-device, --json]
  tilewright forge: ['([CONTRACT])', --target..., --model, --base-url, --from, --from-target, --out, --attempts,
    --tokens, --seconds, --reply-tokens, --candidates, --optimise, --lookups, --tool-calling, --no-tool-calling,
    --cards, --no-cards, --library, --no-library, --withhold, --allow-narrowing, --shape..., --tune, --no-tune,
    --gradients, --no-gradients, --effort, --require, --relay-timeout, --request-timeout, --resume, --fresh, --all,
    --only..., --json]
  tilewright sim: ['(SCRIPT.py [ARGS]...)', --target, --budget, --compiled, --inspect..., --externs...]
  tilewright ask: [(TEXT), --limit, --backend, --kind, --json]
  tilewright init: ['([FOLDER])', --target..., --json]
  tilewright eval: ['([SUITE])', --target..., --only..., --save, --baseline, --junit, --html, --fresh, --effort,
    --model, --base-url, --samples, --attempts, --tokens, --seconds, --reply-tokens, --candidates, --optimise, --lookups,
    --cards, --no-cards, --jobs, --ray, --json]
  tilewright tune: [(CONTRACT), --kernel, --target, --shape..., --budget, --exhaustive, --ray, --json]
  tilewright bench: ['([CONTRACT]...)', --kernel, --target, --shape..., --out, --budget, --jobs, --json]
  tilewright bundle: ['([KERNEL]...)', --contract, --target, --out, --shape..., --domain..., --bind..., --import,
    --json]
  tilewright profile: [(--msprof), --op, --json]
  tilewright targets: [(), --target..., --json]
  tilewright doctor: [(), --json]
  tilewright contracts: [()]
  tilewright contracts list: [(), --primitives, --json]
  tilewright contracts show: [(NAME), --json]
  tilewright contracts schema: [()]
  tilewright contracts check: [(NAME), --json]
  tilewright contracts new: ['([FILE.py:FUNCTION])', --like, --input..., --out, --in-place..., --attribute..., --constraint...,
    --dtype..., --shape..., --output..., --backward, --wrt..., --judge, --allow..., --bind..., --target, --name,
    --force, --json]
  tilewright knowledge: [()]
  tilewright knowledge list: [(), --json]
  tilewright knowledge show: [(ID)]
  tilewright knowledge add: [(PATH...), --json]
  tilewright knowledge remove: [(ID)]
  tilewright knowledge check: ['([ID]...)', --team, --json]
  tilewright kernels: [()]
  tilewright kernels export: [(CONTRACT --out), --target, --kernel, --backward, --backward-kernel, --gradients,
    --no-gradients, --verify, --no-verify, --json]
  tilewright kernels list: [(), --target..., --json]
  tilewright kernels sweep: ['([CONTRACT]...)', --target..., --fresh, --budget, --device, --no-device, --json]
  tilewright runs: [(), --limit, --json]
  tilewright runs list: [(), --limit, --json]
  tilewright runs show: [(RUN), --attempt, --json]
  tilewright runs card: [(RUN), --out, --attempt]
  tilewright kernelbench: [()]
  tilewright kernelbench import: [(FOLDER --out), --only..., --json]
  tilewright kernelbench export: [(KERNEL.py --contract --out), --target, --full-size, --json]
  tilewright flashinfer: [()]
  tilewright flashinfer import: [(FOLDER --out), --only..., --input..., --json]
  tilewright flashinfer export: [(KERNEL.py --contract --out), --target, --author, --json]
  tilewright mcp: [(), --root]
  tilewright mcp install: [(CLIENT), --root]
  pytest: [--tilewright-sim, --tilewright-target, --tilewright-budget, --tilewright-compiled, --tilewright-inspect,
    --tilewright-externs]
json:
  verify: [=Verdict, cards]
  verify.cards: [id, title]
  verify, on a project: [status, operators]
  verify, on a project.operators: [status, detail, kernel, contract, evidence, narrowed, also, findings=Finding,
    imported, reference, measures=Measure]
  forge: [=Forged]
  forge, for several targets: [status, targets=Forged]
  forge, with --all: [status, operators, runs=Forged]
  forge, with --all.operators: [status, detail, kernel, contract, evidence, narrowed, also, findings=Finding, imported,
    reference, measures=Measure]
  ask: [id, title, text, sources=Source]
  init: [path, added, kept, next, notes]
  init.added: [entry, contract, inputs, bind, domain, views, empty, shapes, targets, ports]
  eval: [format, suite, setting, metrics, regressions, changes, results]
  eval.regressions: [name, target, reason, diff]
  eval.changes: [name, target, reason, diff]
  eval.results: [name, kind, target, pinned, outcome, detail, kernel, contract, flags, judged, seconds, cached]
  eval.results.judged: [status, evidence, narrowed, also, findings=Finding, remark, device, imported, reference,
    measures=Measure, estimated_by, code, generated, modules, run, attempts, first_accepted, tokens, unfinished]
  tune: [format, kernel, contract, target, device, choices=Choice, rows, verdict=Verdict, notes, seconds]
  bench: [format, target, device, kernels, pending, kind, means]
  bench.kernels: [contract, kernel, status, evidence, findings=Finding, tuned, peer_kinds, profile=Profile, seconds]
  bench.means: [geometric_mean, lowest, workloads]
  bundle: [bundle, kernels]
  bundle.kernels: [name, kernel, target, cases]
  bundle, with --import: [kernels]
  bundle, with --import.kernels: [name, refused, verdict=Verdict]
  profile: [operators, caveat]
  profile.operators: [name, file, launches, microseconds, pipes, limiting_pipe, saturated, advice, card, notes]
  targets: [name, backend, arch, cards, dialect, dtypes, has_tf32, shared_bytes_per_block, shared_bytes_per_core,
    other_memories, threads_per_block, threads_per_core, registers_per_core, warp, grid, peak, sources, simulated,
    simulator_checked_on, plug_in, evidence, compiles, missing, operators=Cell]
  targets.peak: [card, matrix_tflops, gigabytes_per_second, cores]
  contracts list: [name, family, summary]
  contracts show, of a primitive: [name, aliases, summary, operations, operands, parameters, sizes, constraints,
    targets, compiled_only]
  contracts show, of a primitive.operands: [name, effect, scopes, layout, position, forms, open_ended]
  contracts check: [name, passed, detail]
  contracts new: [path, name, hash, signature, outline, values, workloads, notes, checks, passed]
  contracts new.checks: [name, passed, detail]
  knowledge list: [id, kind, confidence, title]
  knowledge add: [id, origin, change, cards]
  knowledge check: [cards, executed, failed, failures, skipped, outdated, tilelang]
  knowledge check.failures: [id, reason]
  knowledge check.skipped: [id, reason]
  knowledge check.outdated: [id, reason]
  kernels list: [contract, backend, path, targets=Cell]
  kernels export: [kernel, verdict=Verdict, backward_verdict=Verdict, notes]
  kernels sweep: [=Verdict]
  runs: [id, contract, target, status, attempts, tokens, seconds, author]
  runs list: [id, contract, target, status, attempts, tokens, seconds, author]
  runs show: [format, id, contract, target, author, withhold, library, cards, allow_narrowing, start=Attempt, attempts=Attempt,
    best, device, seconds, status, stopped]
  runs show.contract: [name, hash, origin, reference]
  runs show, with --attempt: [=Attempt]
  kernelbench import: [format, problems]
  kernelbench import.problems: [problem, contract, reason, notes]
  kernelbench export: [file, verdict=Verdict]
  flashinfer import: [format, problems]
  flashinfer import.problems: [problem, contract, reason, notes]
  flashinfer export: [solution, traces, verdict=Verdict]
  contracts show: [name, family, summary, aliases, maths, dims, constraints, attributes, dtypes, inputs, outputs,
    views, empty, valid, accuracy, flops, traffic, matrix_units, values, workloads, peers, mistakes, sources, origin,
    hash]
  contracts show.dims: [name, meaning, range, tiled, small, window]
  contracts show.attributes: [name, meaning, range, tried]
  contracts show.inputs: [name, shape, dtype, meaning, in_place, gathered]
  contracts show.outputs: [name, shape, dtype, meaning, in_place, gathered]
  contracts show.values: [name, meaning]
  contracts show.workloads: [dims, attributes, dtype, name]
  contracts show.peers: [name, kind, applies]
  contracts show.mistakes: [what]
  doctor: [name, ok, detail]
records:
  Verdict: [format, status, evidence, imported, stages, skipped, domain, narrowed, findings=Finding, profile=Profile,
    kernel, entry, kernel_hash, schedule, contract, target, tilelang, effort, cases, shapes, simulated_ir, simulator_checked_on,
    seconds]
  Verdict.imported: [device, torch, date]
  Verdict.entry: [function, bind, views, empty]
  Verdict.contract: [name, hash, origin, reference]
  Verdict.shapes: [dims, attributes, dtype, simulated, simulated_as_compiled, lowered, compiled, run]
  Finding: [code, message, severity, line, file, counterexample]
  Finding.counterexample: [dims, attributes, dtype, values, seed, tensor, index, got, want, bound, replay]
  Profile: [kind, device, ceiling_gigabytes_per_second, ceiling_tflops, workloads, imported]
  Profile.workloads: [workload, shape=Shape, flops, bytes, bound_by, roofline_microseconds, launches, counted_bytes,
    counted_matrix_flops, estimate, advice, time=Timing, peers=Timing, absent_peers, largest_errors, best_peer,
    speedup, roofline_share, copy_share, tflops, gigabytes_per_second]
  Profile.workloads.launches: [threads, shared_bytes, grid, registers, spill_bytes, occupancy]
  Profile.workloads.estimate: [microseconds, limited_by, limits, guessed]
  Profile.workloads.advice: [code, message, launch, line, card]
  Shape: [dims, attributes, dtype]
  Attempt: [purpose, follows, lane, request, turns, reply=Reply, status, evidence, findings=Finding, objection,
    speeds=Speed, tuned_speeds=Speed]
  Attempt.turns: [reply=Reply, results]
  Speed: [workload, microseconds, peer, peer_microseconds]
  Choice: [workload, shape=Shape, schedule, origin, result]
  Choice.result: [format, shape=Shape, device, schedule, changed, time=Timing, baseline=Timing, tried, refused,
    complete, pruned]
  Timing: [microseconds, spread, waits_for_host]
  Forged: [status, kernel, verdict=Verdict, backward_verdict=Verdict, attempts, target, author, stopped, unfinished,
    run, record, first_accepted, best, first_speeds=Speed, speeds=Speed, tokens, seconds, schedules=Choice, notes]
  Forged.tokens: [input, output, estimated]
  Reply: [text, cut_off, input_tokens, output_tokens, limit, estimated, tool_calls]
  Reply.tool_calls: [tool, arguments, id]
  Measure: [workload, shape, time=Timing, peers, speedup, registers, spill_bytes, modelled_microseconds, counted_bytes,
    counted_matrix_flops]
  Cell: [state, path, evidence, compiled, narrowed, why]
  Source: [url, commit, issue, read]
files:
  tool.tilewright: [format, targets, ports, operators]
  tool.tilewright.operators: [entry, contract, inputs, bind, domain, views, empty, shapes, targets, ports]
  suite: [format, kernels, tasks, questions]
  suite.kernels: [contract, name, target, shapes, require, file, expect, bind, domain, views, empty]
  suite.tasks: [contract, name, target, shapes, require, from, allow_narrowing]
  suite.questions: [text, answers]
  card: [format, title, kind, backends, tilelang, confidence, sources=Source, findings, errors, apis, asked, contract,
    porting]
  derived contract: [name, inputs, outputs, gradients_of, upstream, attributes, constraints, dtypes, allow, values,
    workloads, windows, counts, flops, matrix_units, int64_indices, calls, judged_by]
  targets.toml: [format, target]
  targets.toml.target: [name, backend, arch, cards, tilelang, compile_options, dialect, torch_device, kernel_folders,
    dtypes, has_tf32, barriers_order_global, stand_in_dtype, shared_bytes_per_block, shared_bytes_per_core, other_memories,
    threads_per_core, registers_per_core, threads_per_block, warp, grid, peak, sources, simulated, adapter]
  targets.toml.target.peak: [card, matrix_tflops, gigabytes_per_second, cores]
  kernel: [SPACE, DYNAMIC, DOMAIN, PASS_CONFIGS, SCHEDULES, target, target_shared_bytes, target_warp]
mcp:
  list_contracts: [needs nothing, family]
  list_contracts reply: [contracts]
  list_contracts reply.contracts: [name, family, summary]
  get_contract: [needs name]
  get_contract reply: [name, page]
  search_cards: [needs text, backend, kind, limit]
  search_cards reply: [cards, notes]
  search_cards reply.cards: [id, title, text, sources=Source, outdated]
  get_card: [needs id]
  get_card reply: [id, title, text, sources=Source, outdated]
  nearest_kernels: [needs contract, target, limit]
  nearest_kernels reply: [kernels]
  nearest_kernels reply.kernels: [contract, path, source]
  new_contract: [needs function inputs out, attributes, constraints, in_place, dtypes, shapes, backward, judge,
    wait_seconds]
  new_contract reply: [state, job, step, result]
  new_contract reply.result: [path, signature, outline, workloads, failed_checks, notes]
  verify_kernel: [needs contract, source, path, target, effort, shapes, case, bind, domain, wait_seconds]
  verify_kernel reply: [state, job, step, result]
  verify_kernel reply.result: [status, evidence, kernel, target, stages, skipped, narrowed, findings, cards, profile]
  verify_kernel reply.result.findings: [code, severity, message, line, file, code_at_line, counterexample]
  verify_kernel reply.result.cards: [id, title, text, sources=Source, outdated]
  generated_source: [needs contract, source, path, target, shape, offset, wait_seconds]
  generated_source reply: [state, job, step, result]
  generated_source reply.result: [shape, source, characters, next_offset]
  tune_kernel: [needs contract, source, path, target, shapes, budget, wait_seconds]
  tune_kernel reply: [state, job, step, result]
  tune_kernel reply.result: [device, schedules, notes, verdict]
  tune_kernel reply.result.schedules: [workload, schedule, origin, microseconds]
  tune_kernel reply.result.verdict: [status, evidence, kernel, target, stages, skipped, narrowed, findings, cards,
    profile]
  tune_kernel reply.result.verdict.findings: [code, severity, message, line, file, code_at_line, counterexample]
  tune_kernel reply.result.verdict.cards: [id, title, text, sources=Source, outdated]
  export_kernel: [needs contract out, source, path, target, wait_seconds]
  export_kernel reply: [state, job, step, result]
  export_kernel reply.result: [path, call, verdict]
  export_kernel reply.result.verdict: [status, evidence, kernel, target, stages, skipped, narrowed, findings, cards,
    profile]
  export_kernel reply.result.verdict.findings: [code, severity, message, line, file, code_at_line, counterexample]
  export_kernel reply.result.verdict.cards: [id, title, text, sources=Source, outdated]
  job_result: [needs job, wait_seconds]
  job_result reply: [state, job, step, result]
  cancel_job: [needs job]
  cancel_job reply: [state, job, step, result]
  resources: ['tilewright://contracts', 'tilewright://cards', 'tilewright://guide', 'tilewright://contracts/{name}',
    'tilewright://cards/{id}']
  prompts: [write_kernel(contract target)]
operators:
  add_rms_norm: ['(M N eps=1e-05) x[M,N] residual[M,N] weight[N] -> y[M,N] residual_out[M,N]', float16, bfloat16,
    signed, large, tiny, near_eps, cancelling, offset, outlier, mixed]
  attention_bwd: ['(B D Hkv Hq Skv Sq causal=True) q[B,Sq,Hq,D] k[B,Skv,Hkv,D] v[B,Skv,Hkv,D] o[B,Sq,Hq,D] lse[B,Hq,Sq]:float32
      do[B,Sq,Hq,D] -> dq[B,Sq,Hq,D] dk[B,Skv,Hkv,D] dv[B,Skv,Hkv,D]', float16, bfloat16, signed, sharp, negative,
    rising, zeros, tiny, cancelling, positive, large]
  attention_fwd: ['(B D Hkv Hq Skv Sq causal=True) q[B,Sq,Hq,D] k[B,Skv,Hkv,D] v[B,Skv,Hkv,D] -> o[B,Sq,Hq,D] lse[B,Hq,Sq]:float32',
    float16, bfloat16, signed, sharp, negative, rising, flat, sink, zeros, large, lowest, tiny]
  attention_varlen: ['(B D Hkv Hq Tkv Tq causal=True max_q=8192 max_kv=8192) q[Tq,Hq,D] k[Tkv,Hkv,D] v[Tkv,Hkv,D]
      cu_q[B+1]:int32 cu_kv[B+1]:int32 -> o[Tq,Hq,D] lse[Hq,Tq]:float32', float16, bfloat16, signed, empty, short,
    sharp, rising, flat, sink, large, lowest]
  causal_conv1d: ['(B C T W silu=True) x[B,T,C] weight[C,W] bias[C] state[B,C,W-1] -> y[B,T,C] state_out[B,C,W-1]',
    float16, bfloat16, signed, fresh, wide, cancelling, tiny, mixed]
  chunk_scaled_dot_kkt: ['(B D H Hv T chunk=64 gated=True) k[B,T,H,D] beta[B,T,Hv] g_cum[B,T,Hv]:float32 -> A[B,T,Hv,chunk]:float32',
    float16, bfloat16, typical, full, steep, alike, large, tiny]
  cross_entropy: ['(M V ignore_index=-100) logits[M,V] labels[M]:int64 -> loss[M]:float32 lse[M]:float32', float16,
    bfloat16, signed, confident, negative, spike, ramp, large, lowest, flat]
  depthwise_conv2d: ['(B C H KH KW W stride=1 padding=0 dilation=1) x[B,C,H,W] weight[C,KH,KW] bias[C] -> y[B,C,(H+2*padding-dilation*(KH-1)-1)//stride+1,(W+2*padding-dilation*(KW-1)-1)//stride+1]',
    float16, bfloat16, signed, cancelling, large, tiny, outlier]
  engram_gate: ['(H T n eps=1e-20 clamp=1e-06) x[T,n,H] k[T,n,H] v[T,H] weight[n,H]:float32 -> y[T,n,H]', float16,
    bfloat16, signed, large, tiny, opposed, outlier, clamped, zeros, mixed]
  engram_hash: ['(G J L T) tokens[T,G]:int32 multipliers[L,G]:int64 sizes[L,G-1,J]:int32 offsets[L,(G-1)*J]:int32
      -> ids[L,T,(G-1)*J]:int32', float16, bfloat16, typical, wide_tokens, wide_multipliers, huge_tables, small]
  fp8_quant: ['(M N block_m=1 block_n=128 pow2_scale=False) x[M,N] -> q[M,N]:float8_e4m3fn scale[ceildiv(M,block_m),ceildiv(N,block_n)]:float32',
    float16, bfloat16, signed, ties, uneven, thresholds, zeros, tiny, large, outlier]
  fused_moe: ['(E H I K T clamp=inf) x[T,H] experts[T,K]:int32 weights[T,K]:float32 w1[E,2*I,H] w2[E,H,I] -> out[T,H]',
    float16, bfloat16, signed, first_product, second_product, wide, closed, cancelling, none]
  gated_delta_rule: ['(B Dk Dv H Hv T scale=0.08838834764831845) q[B,T,H,Dk] k[B,T,H,Dk] v[B,T,Hv,Dv] g[B,T,Hv]:float32
      beta[B,T,Hv] state[B,Hv,Dk,Dv]:float32 -> o[B,T,Hv,Dv] state_out[B,Hv,Dk,Dv]:float32', float16, bfloat16,
    typical, lasting, alike, abrupt, faint]
  gemm: ['(K M N) a[M,K] b[N,K] -> c[M,N]', float16, bfloat16, signed, integers, cancelling, positive, large_a,
    large_b, tiny, outlier, zeros]
  gemm_fp8_block: ['(K M N) a[M,K]:float8_e4m3fn b[N,K]:float8_e4m3fn a_scale[M,K//128]:float32 b_scale[ceildiv(N,128),K//128]:float32
      -> c[M,N]', float16, bfloat16, quantised, integers, uneven_scales, one_term, positive, swamped, subnormal,
    subnormal_b, opposed_scales]
  gemm_fp8_fp4: ['(K M N a_group=128) a[M,K]:float8_e4m3fn b[N,K//2]:uint8 a_scale[M,K//a_group]:uint8 b_scale[N,K//32]:uint8
      -> c[M,N]', float16, bfloat16, quantised, integers, uneven_scales, one_term, positive, swamped, subnormal,
    subnormal_b, opposed_scales]
  gemm_fp8_rowwise: ['(K M N) a[M,K]:float8_e4m3fn b[N,K]:float8_e4m3fn a_scale[M]:float32 b_scale[N]:float32 ->
      c[M,N]', float16, bfloat16, quantised, integers, uneven_scales, one_term, positive, swamped, subnormal, subnormal_b,
    opposed_scales]
  gemm_mxfp4: ['(K M N) a[M,K//2]:uint8 b[N,K//2]:uint8 a_scale[M,K//32]:uint8 b_scale[N,K//32]:uint8 -> c[M,N]',
    float16, bfloat16, quantised, integers, uneven_scales, one_term, positive, swamped, subnormal, subnormal_b,
    opposed_scales]
  gemm_mxfp8: ['(K M N group=32) a[M,K]:float8_e4m3fn b[N,K]:float8_e4m3fn a_scale[M,K//group]:uint8 b_scale[N,K//group]:uint8
      -> c[M,N]', float16, bfloat16, quantised, integers, uneven_scales, one_term, positive, swamped, subnormal,
    subnormal_b, opposed_scales]
  gemm_w4a16: ['(K M N group=128) a[M,K] b[N,K//2]:uint8 scale[N,K//group] zero[N,K//group]:uint8 -> c[M,N]', float16,
    bfloat16, quantised, integers, cancelling, uneven_scales, one_term, large_a, large_w, tiny, symmetric]
  gemm_w4a4: ['(K M N) a[M,K//2]:uint8 b[N,K//2]:uint8 -> c[M,N]:int32', float16, bfloat16, uniform, lowest, opposite,
    positive, one_term]
  grouped_gemm: ['(G K M N) a[M,K] b[G,N,K] offsets[G+1]:int32 -> c[M,N]', float16, bfloat16, even, skewed, empty_groups,
    most_tiles, unused_rows, aligned, one_unused_row, no_rows]
  kpool_compress: ['(D N P) k[N,P,D] score[N,P,D] ape[P,D]:float32 -> q[N,D]:float8_e4m3fn scale[N]:float32', bfloat16,
    signed, peaked, negative, lowest, flat, uneven, tiny, large, outlier]
  lightning_indexer: ['(D H Skv Sq) q[Sq,H,D]:float8_e4m3fn k[Skv,D]:float8_e4m3fn k_scale[Skv]:float32 weights[Sq,H]:float32
      starts[Sq]:int32 ends[Sq]:int32 -> logits[Sq,Skv]:float32', float32, signed, integers, packed, narrow, positive,
    scales, tiny, negative]
  linear_attention: ['(B Dk Dv H T scale=0.08838834764831845) q[B,T,H,Dk] k[B,T,H,Dk] v[B,T,H,Dv] state[B,H,Dk,Dv]:float32
      -> o[B,T,H,Dv] state_out[B,H,Dk,Dv]:float32', float16, bfloat16, signed, recall, positive, faint, large]
  mhc_post: ['(H T n) x[T,H] residual[T,n,H] post[T,n]:float32 comb[T,n,n]:float32 -> out[T,n,H]', float16, bfloat16,
    typical, signed, cancelling, tiny, sparse, mixed]
  mhc_pre: ['(H T n eps=1e-06 hc_eps=1e-06 iters=20 post_mult=2.0) x[T,n,H] fn[n*(n+2),n*H]:float32 scale[3]:float32
      base[n*(n+2)]:float32 -> y[T,H] post[T,n]:float32 comb[T,n,n]:float32', float16, bfloat16, signed, large,
    near_eps, mixed, sparse, positive, sharp, saturated]
  mla_decode: ['(B Dc Dr H P Sq W page scale=0.135234) q[B,Sq,H,Dc+Dr] kv_cache[P,page,Dc+Dr] block_table[B,W]:int32
      seq_lens[B]:int32 -> o[B,Sq,H,Dc] lse[B,H,Sq]:float32', float16, bfloat16, signed, stale, short, sharp, rising,
    flat, sink, large, lowest]
  moe_combine: ['(H K R T) y[R,H] pos[T,K]:int32 weights[T,K]:float32 -> out[T,H]', float16, bfloat16, signed, unused,
    none, repeated, cancelling, tiny, mixed]
  moe_dispatch: ['(E H K T) x[T,H] experts[T,K]:int32 -> y[T*K,H] offsets[E+1]:int32 pos[T,K]:int32', float16, bfloat16,
    even, skewed, crowded, unused, none]
  moe_route: ['(E K T scoring=softmax groups=1 keep_groups=1 renormalize=True route_scale=1.0) logits[T,E]:float32
      bias[E]:float32 -> weights[T,K]:float32 experts[T,K]:int32', float32, signed, ties, close, biased, negative,
    lowest, large, vanishing]
  mx_quant: ['(M N format=e4m3 scale_rounding=ceil) x[M,N] -> q[M,N if format==''e4m3'' else N//2]:''float8_e4m3fn''
      if format == ''e4m3'' else ''uint8'' scale[M,N//32]:uint8', float16, bfloat16, signed, ties, thresholds, uneven,
    zeros, tiny, large, outlier, mixed]
  paged_decode: ['(B D Hkv Hq P W page) q[B,Hq,D] k_cache[P,page,Hkv,D] v_cache[P,page,Hkv,D] block_table[B,W]:int32
      seq_lens[B]:int32 -> o[B,Hq,D] lse[B,Hq]:float32', float16, bfloat16, signed, stale, short, sharp, rising,
    flat, sink, large, lowest]
  paged_kv_write: ['(D Hkv P T page) k[T,Hkv,D] v[T,Hkv,D] slots[T]:int32 k_cache[P,page,Hkv,D] in place v_cache[P,page,Hkv,D]
      in place -> nothing', float16, bfloat16, signed, scattered, padded, skipped, ends, exponents, stale]
  rms_norm: ['(M N eps=1e-05) x[M,N] weight[N] -> y[M,N]', float16, bfloat16, signed, large, tiny, near_eps, offset,
    outlier, mixed]
  rms_norm_bwd: ['(M N eps=1e-05) dy[M,N] x[M,N] weight[N] -> dx[M,N] dweight[N]:float32', float16, bfloat16, signed,
    sparse, aligned, large, tiny, near_eps, offset, outlier, mixed]
  rope: ['(D Hkv Hq L R T interleaved=False) q[T,Hq,D] k[T,Hkv,D] positions[T]:int32 cos_sin[L,R]:float32 -> q_out[T,Hq,D]
      k_out[T,Hkv,D]', float16, bfloat16, signed, scattered, any_table, ends, large, tiny, mixed]
  softmax: ['(M N) x[M,N] -> y[M,N]', float16, bfloat16, signed, negative, masked, ramp, large, lowest, offset,
    outlier, spike, flat, zeros]
  sparse_attention: ['(D Dv H K Skv Sq scale=0.135234) q[Sq,H,D] kv[Skv,D] indices[Sq,K]:int32 sink[H]:float32 ->
      o[Sq,H,Dv] lse[Sq,H]:float32', float16, bfloat16, signed, holes, late, sharp, rising, flat, sink, large, lowest]
  swiglu: ['(M N) x[M,2*N] -> y[M,N]', float16, bfloat16, signed, wide, large_gate, large_up, tiny_gate, tiny, zeros]
  topk: ['(K M N sorted=True) x[M,N] -> values[M,K] indices[M,K]:int32', float16, bfloat16, float32, signed, negative,
    ties, close, infinite, zeros, ramp, strided]
names:
  entry points: [console_scripts tilewright, pytest11 tilewright, tilewright.targets]
  extras: [nvcc, cutedsl, webgpu, anthropic, ray]
  environment: [TILEWRIGHT_EMBEDDER, TILEWRIGHT_HOME]
  exit codes: [accepted=0, rejected=1, inconclusive=3, usage=2]
  stages: [trace, static, lower, compile, simulate, run, profile]
  evidence: [none, lowered, compiled, simulated, run, timed]
  outcomes: [passed, failed, skipped]
  severities: [error, gap, warning]
  findings: [python-error, bad-kernel-file, wrong-signature, forbidden-option, unstable-build, target-limit, pipeline-double-load,
    pipeline-read-before-load, fragment-partly-held, replicated-update, safe-value-lost, wrong-encoding, warp-width,
    miscompiled, lowering-error, compile-error, wrong-value, out-of-bounds, uninitialised-read, stale-tail, unwritten-output,
    input-changed, race, missing-wait, divergent-barrier, deadlock, undefined-operation, device-error, impossible-time,
    unsupported, timeout, not-shown, compiler-warning, one-thread-tile, missing-fence, source-only, narrowed-domain,
    kernel-reference, weak-sandbox]
  advice: [one-thread-tile, no-tensor-cores, spills, replicated-tile, few-blocks, idle-last-wave, uncoalesced-access,
    bank-conflicts, narrow-access, repeated-traffic, low-occupancy, exposed-latency, no-wgmma, arithmetic]
  targets: ['cuda:sm_70', 'cuda:sm_75', 'cuda:sm_80', 'cuda:sm_86', 'cuda:sm_89', 'cuda:sm_90a', 'cuda:sm_100a',
    'cuda:sm_120a', ascend, pto, cpu, 'cutedsl:sm_80', 'cutedsl:sm_90a', 'cutedsl:sm_100a', 'cutedsl:sm_120a', 'hip:gfx90a',
    'hip:gfx942', 'hip:gfx950', metal, webgpu]

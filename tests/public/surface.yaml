# Tilewright's public surface. Nothing here may disappear or change; every module that is not named here is internal.
# Brackets hold what is positional or required, `...` marks a flag that repeats, and key=Name points into `records`.
# `make docs` lists what was added.
python:
  tilewright: [Contract, NotSimulated, SimulationError, UsageError, Verdict, ask, authoring, contract, extern, forge,
    load_contract, ops, plug_in, simulate, testing, verify]
  tilewright.ask: [(text), limit=3, backend=None, kind=None]
  tilewright.authoring: [Contract, Dim, Option, Range, Operand, Values, Workload, Peer, Mistake, LARGE, TINY, normal,
    integers, codes, constant, outlier, ramp, mixed_rows, with_zeros, FLOAT32, FEW_OPERATIONS, summation, exponential,
    Miss, holds, equal, between, within, derived_contract, like_contract]
  tilewright.authoring.Contract: [needs name family summary maths dims inputs outputs accuracy flops values workloads
      reference, aliases, constraints, attributes, dtypes, views, empty, valid, traffic, matrix_units, peers, mistakes,
    sources, origin, error, judge, widen_window, judging_cost]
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
  tilewright.testing: [assert_accepted, assert_passes, cases]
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
  Backend: [target, hardware, guide, check, missing_lowering, missing_toolchain, missing_device]
  Program: [function, target]
  Call: [op, args, dtype]
  Statement: [place]
  Rows: [normal, column, width, below, chance, chosen_column]
  Format: [name, bytes, unit, largest, floor]
  Simulated: [tiles, summary]
  Elements: [load, store, dtype]
  SimulationError: [code, file, line]
  Answer: [hits, notes]
commands:
  tilewright: [(), --version]
  tilewright verify: ['([KERNEL])', --contract, --target, --effort, --require, --shape..., --schedule, --case, --domain,
    --bind, --views, --empty, --device, --no-device, --json]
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
  tilewright bundle: ['([KERNEL]...)', --contract, --target, --out, --shape..., --domain, --bind, --import, --json]
  tilewright profile: [(--msprof), --op, --json]
  tilewright targets: [(), --target..., --json]
  tilewright doctor: [(), --json]
  tilewright contracts: [()]
  tilewright contracts list: [(), --primitives, --json]
  tilewright contracts show: [(NAME), --json]
  tilewright contracts schema: [()]
  tilewright contracts check: [(NAME), --json]
  tilewright contracts new: ['([FILE.py:FUNCTION])', --like, --input..., --out, --in-place..., --attribute..., --constraint...,
    --dtype..., --shape..., --output..., --backward, --wrt..., --judge, --allow..., --bind, --target, --name, --force,
    --json]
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
  forge: [status, kernel, verdict=Verdict, backward_verdict=Verdict, attempts, target, author, stopped, unfinished,
    run, record, first_accepted, best, first_speeds=Speed, speeds=Speed, tokens, seconds, schedules=Choice, notes]
  forge.tokens: [input, output, estimated]
  ask: [id, title, text, sources]
  ask.sources: [url, commit, issue, read]
  init: [path, added, kept, next]
  init.added: [entry, contract, inputs, bind, domain, views, empty, shapes, targets, ports]
  eval: [format, suite, setting, metrics, regressions, changes, results]
  eval.regressions: [name, target, reason, diff]
  eval.changes: [name, target, reason, diff]
  eval.results: [name, kind, target, outcome, detail, kernel, contract, flags, terms, judged, seconds, cached]
  eval.results.terms: [name, hash, ranges, constraints, values, probes]
  eval.results.terms.probes: [refused, sample]
  eval.results.judged: [status, evidence, narrowed, also, findings=Finding, remark, device, imported, reference,
    measures, estimated_by, code, generated, modules, run, attempts, first_accepted, tokens, unfinished]
  eval.results.judged.measures: [workload, shape, time=Timing, peers, speedup, registers, spill_bytes, modelled_microseconds,
    counted_bytes, counted_matrix_flops]
  tune: [format, kernel, contract, target, device, choices=Choice, rows, verdict=Verdict, notes, seconds]
  bench: [format, target, device, kernels, pending, kind, means]
  bench.kernels: [contract, kernel, key, status, evidence, findings=Finding, tuned, peer_kinds, profile=Profile,
    seconds]
  bench.means: [geometric_mean, lowest, workloads]
  profile: [operators, caveat]
  profile.operators: [name, file, launches, microseconds, pipes, limiting_pipe, saturated, advice, card, notes]
  targets, beside those of Target: [evidence, compiles, missing]
  contracts list: [name, family, summary]
  contracts show: [name, family, summary, aliases, maths, dims, constraints, attributes, dtypes, inputs, outputs,
    views, empty, valid, accuracy, flops, traffic, matrix_units, values, workloads, peers, mistakes, sources, origin]
  contracts show.dims: [name, meaning, range, tiled, small, window]
  contracts show.attributes: [name, meaning, range, tried]
  contracts show.inputs: [name, shape, dtype, meaning, in_place, gathered]
  contracts show.outputs: [name, shape, dtype, meaning, in_place, gathered]
  contracts show.values: [name, meaning]
  contracts show.workloads: [dims, attributes, dtype, name]
  contracts show.peers: [name, kind, applies]
  contracts show.mistakes: [what]
  contracts show, of a primitive: [name, aliases, summary, operations, operands, parameters, sizes, constraints,
    targets, compiled_only]
  contracts show, of a primitive.operands: [name, effect, scopes, layout, position, forms, open_ended]
  contracts check: [name, passed, detail]
  contracts new: [path, name, hash, signature, outline, values, workloads, notes, checks, passed]
  contracts new.checks: [name, passed, detail]
  knowledge add: [id, origin, change, cards]
  knowledge check: [cards, executed, failed, failures, skipped, outdated, tilelang]
  knowledge check.failures: [id, reason]
  knowledge check.skipped: [id, reason]
  knowledge check.outdated: [id, reason]
  kernels list: [contract, backend, path, targets]
  kernels list.targets: [state, path, evidence, compiled, narrowed, why]
  kernels export: [kernel, verdict=Verdict, backward_verdict=Verdict, notes]
  runs show: [format, id, contract, target, author, withhold, library, cards, allow_narrowing, start=Attempt, attempts=Attempt,
    exchanges, best, device, seconds, status, stopped]
  runs show.contract: [name, hash, origin, reference]
  kernelbench import, flashinfer import: [format, problems]
  kernelbench import, flashinfer import.problems: [problem, contract, reason, notes]
  kernelbench export: [file, verdict=Verdict]
  flashinfer export: [solution, traces, verdict=Verdict]
  verify, beside those of Verdict: [cards, id, title]
  verify, on a project: [status, operators, detail, kernel, contract, evidence, narrowed, findings, measures]
  forge --all, beside those: [runs]
  forge, for several targets: [status, targets]
  bundle: [bundle, kernels, name, kernel, target, cases]
  bundle --import: [kernels, name, refused, verdict]
  targets, further: [operators]
  knowledge list: [id, kind, confidence, title]
  runs list: [id, contract, target, status, attempts, tokens, seconds, author]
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
  Attempt: [purpose, follows, lane, request, exchange, turns, reply, status, evidence, findings=Finding, objection,
    speeds=Speed, tuned_speeds=Speed]
  Attempt.turns: [reply, results]
  Attempt.turns.reply: [text, cut_off, input_tokens, output_tokens, limit, estimated, tool_calls, message]
  Attempt.turns.reply.tool_calls: [tool, arguments, id]
  Attempt.reply: [text, cut_off, input_tokens, output_tokens, limit, estimated, tool_calls, message]
  Attempt.reply.tool_calls: [tool, arguments, id]
  Speed: [workload, microseconds, peer, peer_microseconds]
  Choice: [workload, shape=Shape, schedule, origin, result]
  Choice.result: [format, shape=Shape, device, schedule, changed, time=Timing, baseline=Timing, tried, refused,
    complete, pruned]
  Timing: [microseconds, spread, waits_for_host]
  Target: [name, backend, arch, cards, tilelang, compile_options, dialect, torch_device, kernel_folders, dtypes,
    has_tf32, barriers_order_global, stand_in_dtype, workload_elements, shared_bytes_per_block, shared_bytes_per_core,
    other_memories, threads_per_core, registers_per_core, threads_per_block, warp, grid, peak, simulator_checked_on,
    sources, simulated, adapter, plug_in]
  Target.peak: [card, matrix_tflops, gigabytes_per_second, cores]
files:
  tool.tilewright: [format, targets, ports, operators]
  tool.tilewright.operators: [entry, contract, inputs, bind, domain, views, empty, shapes, targets, ports]
  suite: [format, kernels, tasks, questions]
  suite.kernels: [contract, name, target, shapes, require, file, expect, bind, domain, views, empty]
  suite.tasks: [contract, name, target, shapes, require, from, allow_narrowing]
  suite.questions: [text, answers]
  card: [format, title, kind, backends, tilelang, confidence, sources, findings, errors, apis, asked, contract,
    porting]
  card.sources: [url, commit, issue, read]
  derived contract: [name, inputs, outputs, gradients_of, upstream, attributes, constraints, dtypes, allow, values,
    workloads, windows, counts, flops, matrix_units, int64_indices, calls, judged_by]
  targets.toml: [format, target=Target]
  kernel: [SPACE, DYNAMIC, DOMAIN, PASS_CONFIGS, SCHEDULES, target, target_shared_bytes, target_warp]
mcp:
  list_contracts: [needs nothing, family]
  list_contracts reply: [contracts]
  list_contracts reply.contracts: [name, family, summary]
  get_contract: [needs name]
  get_contract reply: [name, page]
  search_cards: [needs question, backend, kind, limit]
  search_cards reply: [cards, notes]
  search_cards reply.cards: [id, title, text, outdated]
  get_card: [needs id]
  get_card reply: [id, title, text, outdated]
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
  verify_kernel reply.result.cards: [id, title, text, outdated]
  generated_source: [needs contract, source, path, target, shape, offset, wait_seconds]
  generated_source reply: [state, job, step, result]
  generated_source reply.result: [shape, source, characters, next_offset]
  tune_kernel: [needs contract, source, path, target, shapes, budget_seconds, wait_seconds]
  tune_kernel reply: [state, job, step, result]
  tune_kernel reply.result: [device, schedules, notes, verdict]
  tune_kernel reply.result.schedules: [workload, schedule, origin, microseconds]
  tune_kernel reply.result.verdict: [status, evidence, kernel, target, stages, skipped, narrowed, findings, cards,
    profile]
  tune_kernel reply.result.verdict.findings: [code, severity, message, line, file, code_at_line, counterexample]
  tune_kernel reply.result.verdict.cards: [id, title, text, outdated]
  export_kernel: [needs contract out, source, path, target, wait_seconds]
  export_kernel reply: [state, job, step, result]
  export_kernel reply.result: [path, call, verdict]
  export_kernel reply.result.verdict: [status, evidence, kernel, target, stages, skipped, narrowed, findings, cards,
    profile]
  export_kernel reply.result.verdict.findings: [code, severity, message, line, file, code_at_line, counterexample]
  export_kernel reply.result.verdict.cards: [id, title, text, outdated]
  job_result: [needs job, wait_seconds]
  job_result reply: [state, job, step, result]
  cancel_job: [needs job]
  cancel_job reply: [state, job, step, result]
  resources: ['tilewright://contracts', 'tilewright://cards', 'tilewright://guide', 'tilewright://contracts/{name}',
    'tilewright://cards/{id}']
  prompts: [write_kernel(contract target)]
names:
  entry points: [console_scripts tilewright, pytest11 tilewright, tilewright.targets]
  extras: [nvcc, cutedsl, webgpu, anthropic, ray]
  environment: [TILEWRIGHT_EMBEDDER, TILEWRIGHT_HOME]
  exit codes: [accepted=0, rejected=1, inconclusive=3]
  stages: [trace, static, lower, compile, simulate, run, profile]
  evidence: [none, lowered, compiled, simulated, run, timed]
  findings: [python-error, bad-kernel-file, wrong-signature, forbidden-option, unstable-build, target-limit, pipeline-double-load,
    pipeline-read-before-load, fragment-partly-held, replicated-update, safe-value-lost, wrong-encoding, warp-width,
    miscompiled, lowering-error, compile-error, wrong-value, out-of-bounds, uninitialised-read, stale-tail, unwritten-output,
    input-changed, race, missing-wait, divergent-barrier, deadlock, undefined-operation, device-error, impossible-time,
    unsupported, timeout, not-shown, compiler-warning, one-thread-tile, missing-fence, source-only, narrowed-domain,
    kernel-reference, weak-sandbox]
  targets: ['cuda:sm_70', 'cuda:sm_75', 'cuda:sm_80', 'cuda:sm_86', 'cuda:sm_89', 'cuda:sm_90a', 'cuda:sm_100a',
    'cuda:sm_120a', ascend, pto, cpu, 'cutedsl:sm_80', 'cutedsl:sm_90a', 'cutedsl:sm_100a', 'cutedsl:sm_120a', 'hip:gfx90a',
    'hip:gfx942', 'hip:gfx950', metal, webgpu]
  operators, in tilewright.ops too: [add_rms_norm, attention_bwd, attention_fwd, attention_varlen, causal_conv1d,
    chunk_scaled_dot_kkt, cross_entropy, depthwise_conv2d, engram_gate, engram_hash, fp8_quant, fused_moe, gated_delta_rule,
    gemm, gemm_fp8_block, gemm_fp8_fp4, gemm_fp8_rowwise, gemm_mxfp4, gemm_mxfp8, gemm_w4a16, gemm_w4a4, grouped_gemm,
    kpool_compress, lightning_indexer, linear_attention, mhc_post, mhc_pre, mla_decode, moe_combine, moe_dispatch,
    moe_route, mx_quant, paged_decode, paged_kv_write, rms_norm, rms_norm_bwd, rope, softmax, sparse_attention,
    swiglu, topk]

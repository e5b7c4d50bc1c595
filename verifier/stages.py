"""The stages of one verdict, in the order that refuses a wrong kernel soonest."""

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.errors import UsageError
from tilewright.verifier import profile, search
from tilewright.verifier.coverage import Coverage
from tilewright.verifier.device import stage as device_stage
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault
from tilewright.verifier.simulation import TooMuchWork
from tilewright.verifier.verdict import Profile


def run_stages(examination: Examination, case: Case | None, device: bool) -> Fault | None:
    """The first fault, made small and explained."""
    backend = examination.builds.backend
    no_device = backend.missing_device() if device else "the device was not asked for"
    if not no_device and examination.contract.memory_token:
        no_device = "the device's process cannot load a contract that exists only in memory; define it in a file"
    coverage = Coverage(examination, really_run=backend.runs_anywhere and not no_device)
    if no_device:
        examination.record.skipped["run"] = no_device
    if case and case not in examination.domain:
        within = examination.domain.narrowed or f"dtype {' or '.join(examination.domain.dtypes)}"
        raise UsageError(f"{case.shape} lies outside the kernel's DOMAIN on this target, {within}.")
    try:
        if case:
            _replay(examination, coverage, case)
        else:
            _without_device(examination, coverage)
        if not no_device:
            cases = [case] if case else device_stage.cases_at(examination, examination.lowered, coverage.simulated)
            device_stage.run(examination, cases, [] if case else examination.domain.workloads)
        if examination.record.outcomes.get("run") != "passed":
            coverage.make_up_for_no_run()
        if not case:
            _profile(examination, coverage)
    except Fault as fault:
        smallest = fault if case else coverage.smallest(fault)
        coverage.explain(smallest)
        return smallest
    return None


def _without_device(examination: Examination, coverage: Coverage) -> None:
    plan = examination.plan
    quick, classes, workloads = plan.quick(), plan.classes(), plan.workloads()
    for trial in quick:
        coverage.run(trial)
    small = [trial.shape for trial in (*quick, *classes) if trial.lowered]
    main = workloads[0].shape if workloads else small[0]
    examination.lower_soon(small)
    examination.builds.start(examination.program(main), compile=True)
    examination.lower_soon([trial.shape for trial in workloads])
    for trial in classes:
        coverage.run(trial)
    for trial in plan.edges():
        examination.lower_soon([trial.shape] * trial.lowered)
        coverage.run(trial)
    for shape in small:
        coverage.check_compiled(shape)
    for trial in workloads:
        coverage.run(trial)
    examination.say("simulating drawn cases")
    search.explore(examination.domain, plan.tiles, coverage.check_if_feasible, examination.effort.drawn_cases)
    coverage.scout(plan.scouts(examination.effort.drawn_cases // 2))
    coverage.complete()
    examination.check_stable(main)
    examination.record.outcomes |= {"trace": "passed", "static": "passed", "simulate": "passed"}
    _finish_builds(examination, [main, *examination.lowered * examination.effort.thorough])


def _finish_builds(examination: Examination, compiled: list[Shape]) -> None:
    examination.say("lowering and compiling")
    for shape in compiled:
        examination.builds.start(examination.program(shape), compile=True)
    for shape in examination.lowered:
        examination.artifact(shape)
    examination.record.outcomes["lower"] = "passed"
    for shape in compiled:
        examination.artifact(shape, compile=True)
    if "compile" not in examination.record.skipped:
        examination.record.outcomes["compile"] = "passed"


def _replay(examination: Examination, coverage: Coverage, case: Case) -> None:
    # A large case is sampled by one window or by several, and the fault may have shown in either.
    with examination.record.stage("simulate", case):
        try:
            if not coverage.check_case(case, examination.effort.windows).whole:
                coverage.check_case(case)
        except TooMuchWork:
            raise Fault(
                "not-shown", "The blocks that one window of the output depends on are too many to simulate."
            ) from None
    coverage.check_compiled(case.shape, case)
    examination.artifact(case.shape, compile=True)
    examination.record.outcomes |= {"trace": "passed", "static": "passed"}
    examination.record.skipped |= dict.fromkeys(("lower", "compile", "simulate", "profile"), "one case was replayed")


def _profile(examination: Examination, coverage: Coverage) -> None:
    contract, record, target = examination.contract, examination.record, examination.candidate.target
    workloads = examination.domain.workloads
    estimates = [
        profile.estimate(contract, target, each, examination.launches(each.shape), coverage.simulated.get(each.shape))
        for each in workloads
    ]
    estimates = [profile.explained(each, examination) for each in estimates]
    record.profile = Profile(kind="estimate", workloads=estimates)
    profile.measure(examination)

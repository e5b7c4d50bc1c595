"""Profiles written here in the columns that Huawei documents. None of the figures comes from a chip."""

import json
import subprocess
import sys

import pytest

from tilewright import UsageError
from tilewright.knowledge.collection import find_card
from tilewright.verifier.msprof import as_text, diagnose
from tilewright.verifier.msprof.diagnosis import PIPES

BASICS = "Op Name,Op Type,Task Duration(us),Block Dim,Current Freq,Rated Freq,\n{},mix,104.5,2,{},1800,\n"


def pipes(*cores):
    """Each core is its kind, its time, and the time that some of its pipes were busy."""
    header = ["aic_time(us)", "aiv_time(us)", *(f"{pipe}_{unit}" for pipe in PIPES for unit in ("time(us)", "ratio"))]
    lines = [",".join(["block_id", *header, ""])]
    for number, (kind, time, busy) in enumerate(cores):
        cells = {f"{kind}_time(us)": time}
        for pipe in (pipe for pipe in PIPES if pipe.startswith(kind)):
            cells |= {f"{pipe}_time(us)": busy.get(pipe, 0.5), f"{pipe}_ratio": busy.get(pipe, 0.5) / time}
        lines.append(",".join([str(number), *(str(cells.get(name, "NA")) for name in header), ""]))
    return "\n".join(lines) + "\n"


LOADING = pipes(("aic", 100.0, {"aic_mte2": 91.0, "aic_cube": 40.0}), ("aiv", 8.0, {"aiv_scalar": 7.9}))


def written(folder, text, name="PipeUtilization.csv", encoding="utf-8"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding))
    return folder


@pytest.mark.parametrize("pipe", PIPES)
def test_names_the_busiest_pipe_and_a_card_that_speaks_of_it(tmp_path, pipe):
    (found,) = diagnose(written(tmp_path, pipes((pipe[:3], 50.0, {pipe: 45.0})))).operators

    assert (found.limiting_pipe, found.pipes[pipe], found.saturated) == (pipe, 0.9, True)
    assert pipe[4:] in find_card(found.card).text.lower()


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text, "utf-8-sig"),
        (lambda text: text.replace("\n", "\r\n\r\n").replace(",", " , ").upper(), "utf-8"),
        (lambda text: text.replace(",", "\t"), "utf-16"),
        (lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","), "cp1252"),
        (lambda text: text.replace("block_id", "核"), "gbk"),
        (lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()), "utf-8"),
        (lambda text: text + text, "utf-8"),
        (lambda text: text.replace("mte2_time", "gone").replace("0.91", "91%"), "utf-8"),
    ],
)
def test_reads_a_file_however_it_was_saved_and_whatever_it_is_called(tmp_path, change, encoding):
    (found,) = diagnose(written(tmp_path, change(LOADING), "copy (2).CSV", encoding)).operators

    # The Vector core's scalar pipe has the highest ratio, on a core that is done in a twelfth of the time.
    assert (found.limiting_pipe, found.pipes["aic_mte2"]) == ("aic_mte2", 0.91)


def test_idle_pipes_an_uneven_split_and_a_slow_clock_are_pointed_out(tmp_path):
    written(tmp_path, pipes(("aiv", 100.0, {"aiv_mte2": 30.0}), ("aiv", 20.0, {"aiv_mte2": 6.0})))
    (found,) = diagnose(written(tmp_path, BASICS.format("norm", 800), "OpBasicInfo.csv")).operators

    assert (found.name, found.microseconds, found.card) == ("norm", 104.5, "ascend-bound-by-waiting")
    assert ["uneven" in found.notes[0], "800 MHz" in found.notes[1]] == [True, True]


def test_a_whole_program_is_summed_up_by_operator(tmp_path):
    rows = ["Fill,AI_CPU,900,N/A,N/A,N/A,N/A,N/A", "Add,AIV,10,0,0,9,0.2,0.8", *["MatMul,AIC,40\t,39,0.9,0,0,0"] * 3]
    header = (
        "Op Name,Task Type,Task Duration(us),aicore_time(us),aic_mac_ratio,aiv_time(us),aiv_vec_ratio,aiv_mte2_ratio"
    )
    written(tmp_path / "PROF_1/output", "\n".join([header, *rows]), "op_summary_1.csv")

    found = [(each.name, each.launches, each.limiting_pipe) for each in diagnose(tmp_path).operators]
    assert found == [("MatMul", 3, "aic_cube"), ("Add", 1, "aiv_mte2")]
    assert [each.name for each in diagnose(tmp_path, "add").operators] == ["Add"]


@pytest.mark.parametrize(
    ("text", "says"),
    [("", "no table"), ("a,b\n1,2\n", "no table"), ("\0\1\2", "no table"), ("aiv_vec_ratio\nNA\nnan\n", "NA or 0")],
)
def test_what_is_no_profile_is_refused(tmp_path, text, says):
    with pytest.raises(UsageError, match=says):
        diagnose(written(tmp_path, text))


def test_the_command_keeps_launches_apart_and_says_what_it_never_met(tmp_path):
    for name, text in (("first", LOADING), ("second", pipes(("aiv", 9.0, {"aiv_vec": 8.0})))):
        written(tmp_path / "OPPROF_1" / name / "0", text, "PipeUtilization_7.csv")
        written(tmp_path / "OPPROF_1" / name / "0", BASICS.format(name, 1800), "OpBasicInfo_7.csv")
    command = [sys.executable, "-m", "tilewright", "profile", "--msprof", tmp_path, "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    limits = {each["name"]: each["limiting_pipe"] for each in report["operators"]}
    assert limits == {"first": "aic_mte2", "second": "aiv_vec"}
    assert "never tried on Ascend hardware" in as_text(diagnose(tmp_path))

"""A report as JUnit XML. A case fails there if it is a regression, so that a CI's page and the exit code agree."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tilewright.evals.suites.report import Report

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(report: Report) -> str:
    suite = SubElement(root := Element("testsuites"), "testsuite", name=report.suite)
    properties = SubElement(suite, "properties")
    for name, value in {**report.setting, **report.metrics}.items():
        SubElement(properties, "property", name=name, value=str(value))
    results = {each.key: each for each in report.results}
    for key in dict.fromkeys([*results, *(each.key for each in report.regressions)]):
        result = results.get(key)
        group = ".".join(filter(None, (report.suite, key[1])))
        case = SubElement(suite, "testcase", classname=group, name=key[0], time=str(result.seconds if result else 0))
        if reasons := [each.reason for each in report.regressions if each.key == key]:
            details = result.particulars(said="\n".join(reasons)) if result else []
            SubElement(case, "failure", message=reasons[0]).text = "\n".join([*reasons, *details])
        elif result and result.outcome != "passed":
            SubElement(case, "skipped", message=f"{result.outcome}, and no regression: {result.detail}")
        if changes := [each.reason for each in report.changes if each.key == key]:
            SubElement(case, "system-out").text = "\n".join(changes)
    counts = {"tests": "testcase", "failures": "testcase/failure", "skipped": "testcase/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    suite.attrib |= {"errors": "0", "time": f"{sum(each.seconds for each in report.results):.2f}"}
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_XML.sub("", ElementTree.tostring(root, "unicode")) + "\n"

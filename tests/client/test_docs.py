import json
import re
from dataclasses import asdict

import pytest

from ketserve.expressions import FUNCTIONS
from ketserve.jobs import check_job
from ketserve.limits import Limits
from ketserve.qsim import GATES
from tests.client import ops_page

PAGES = ("circuits.md", "limits.md", "noise-and-measurement.md", "parameters.md", "text-formats.md")
GUIDE = "".join(ops_page.PAGE.with_name(page).read_text(encoding="utf-8") for page in PAGES)


def test_the_op_reference_is_current():
    assert ops_page.PAGE.read_text(encoding="utf-8") == ops_page.render(), "Run python -m tests.client.ops_page"


@pytest.mark.parametrize(("language", "text"), re.findall(r"```(json|qasm|qsim)\n(.*?)```", GUIDE, re.DOTALL))
def test_the_guides_examples_are_accepted(language, text):
    job = check_job(json.loads(text) if language == "json" else {"circuit": {language: text}})
    assert len(job.program().instructions) > 0 and job.warnings == ()


def test_the_guide_lists_the_limits_functions_and_qsim_gates():
    for name, value in asdict(Limits()).items():
        assert f"| `{name}` | {value:,} |" in GUIDE
    assert all(f"`{name}`" in GUIDE for name in GATES)
    assert f"`{' '.join(FUNCTIONS)}`" in GUIDE

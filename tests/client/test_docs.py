import json
import re
from dataclasses import asdict

import pytest

from ketserve.expressions import FUNCTIONS
from ketserve.jobs import check_job
from ketserve.limits import Limits
from tests.client import ops_page
from tests.client.helpers import qasm_job

GUIDE = ops_page.PAGE.with_name("circuits.md").read_text(encoding="utf-8")


def test_the_op_reference_is_current():
    assert ops_page.PAGE.read_text(encoding="utf-8") == ops_page.render(), "Run python -m tests.client.ops_page"


@pytest.mark.parametrize(("language", "text"), re.findall(r"```(json|qasm)\n(.*?)```", GUIDE, re.DOTALL))
def test_the_guides_examples_are_accepted(language, text):
    job = qasm_job(text) if language == "qasm" else check_job(json.loads(text))
    assert len(job.operators().kinds) > 0


def test_the_guide_lists_the_limits_and_functions():
    for name, value in asdict(Limits()).items():
        assert f"| `{name}` | {value:,} |" in GUIDE
    assert f"`{' '.join(FUNCTIONS)}`" in GUIDE

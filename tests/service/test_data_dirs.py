from dataclasses import replace

from tests.service.qureg_support import create, get, state_of
from tests.service.support import assert_problem


def test_an_api_with_another_data_directory_does_not_call_the_qureg_lost(api, stepped, tmp_path):
    qureg, service = create(api), api.app.state.service
    api.app.state.service = replace(service, data_dir=tmp_path / "elsewhere")
    assert "--data-dir" in assert_problem(stepped.during(get, api, qureg), 500, "bad_data_dir")

    api.app.state.service = service
    assert stepped.during(state_of, api, qureg).tolist() == [1, 0, 0, 0]

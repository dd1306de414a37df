"""Calls and states shared by the tests of quregs."""

import io

import numpy as np

from tests.service.support import data_dir_of

NPY = "application/octet-stream"
CSV = "text/csv"


def create(api, num_qubits=2, headers=None, **fields):
    response = api.post("/v1/quregs", json={"num_qubits": num_qubits, **fields}, headers=headers)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def copy_of(qureg):
    return {"type": "qureg", "id": qureg}


def describe(api, qureg):
    response = api.get(f"/v1/quregs/{qureg}")
    assert response.status_code == 200, response.text
    return response.json()


def gate(op, *qubits, **fields):
    return {"op": op, "qubits": list(qubits), **fields}


def job_on(qureg, *ops, num_qubits=2, **fields):
    return {"qureg": qureg, **({"circuit": {"num_qubits": num_qubits, "ops": list(ops)}} if ops else {}), **fields}


def combine(weight, other, other_weight):
    return {"op": "combine", "weight": weight, "terms": [{"qureg": other, "weight": other_weight}]}


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def put(api, qureg, content, media_type=NPY, **query):
    return api.put(f"/v1/quregs/{qureg}/state", content=content, headers={"Content-Type": media_type}, params=query)


def upload(api, qureg, array):
    response = put(api, qureg, npy_bytes(array))
    assert response.status_code == 204, response.text


def get(api, qureg, media_type=NPY, **query):
    return api.get(f"/v1/quregs/{qureg}/state", headers={"Accept": media_type}, params=query)


def state_of(api, qureg):
    response = get(api, qureg)
    assert response.status_code == 200, response.text
    assert int(response.headers["content-length"]) == len(response.content)
    return np.load(io.BytesIO(response.content))


def random_state(shape, seed=0):
    rng = np.random.default_rng(seed)
    state = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return state / np.linalg.norm(state)


def as_pairs(array):
    return np.stack([array.real, array.imag], -1).tolist()


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def state_files(redis_url):
    return sorted(data_dir_of(redis_url).glob("states/*/*"))

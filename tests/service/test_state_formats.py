"""The decoders of uploads, given the same bytes whole and in pieces of every kind."""

import io

import numpy as np
import pytest
from numpy.lib import format as npy

from ketserve.errors import InvalidRequest
from ketserve.states import StateShape
from ketserve_api.state_formats.npy import NpyDecoder
from ketserve_api.state_formats.text import TextDecoder, encode_lines
from tests.service.qureg_support import npy_bytes

VECTOR = StateShape(2, "statevector", "double")
SINGLE = StateShape(2, "statevector", "single")
MATRIX = StateShape(1, "density_matrix", "double")
LINES = "0.5, 0\n-0.25, 1e-3\n0, -2\n3, 4\n"
ENTRIES = np.array([0.5, -0.25 + 0.001j, -2j, 3 + 4j])


@pytest.fixture(params=[1, 7, 1 << 30], ids=["by byte", "in pieces", "whole"])
def decode(request):
    def run(decoder, data):
        step = request.param
        pieces = [decoder.decode(data[at : at + step], is_last=False) for at in range(0, len(data), step)]
        return np.concatenate([*pieces, decoder.decode(b"", is_last=True)])

    return run


def refusal(decode, decoder, data):
    with pytest.raises(InvalidRequest) as raised:
        decode(decoder, data)
    return f"{raised.value.code} {raised.value.detail}"


@pytest.mark.parametrize(
    "text",
    [
        LINES.rstrip(),
        "real, imag\n" + LINES,
        '\ufeff"Re","Im"\r\n' + LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        "# φ = 0\n\n  # indented, too\nreal,imag\n" + LINES.replace("\n", " # entry\n \t\n"),
        LINES.replace(", ", "\t,   ").replace("3, 4", "+3.,4E0") + ",\n,\n",
        '"real"," imag"\n' + LINES.replace("\n", ",\n"),
        "re;im\n" + LINES.replace(",", ";"),
        "re\tim\n" + LINES.replace(", ", "\t"),
        LINES.replace(",", ""),
        '"0.5","0"\n"-0.25","1e-3"\n"0","-2"\n"3","4"\n',
    ],
)
def test_text_as_people_save_it(decode, text):
    assert decode(TextDecoder(VECTOR), text.encode()).tolist() == ENTRIES.tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# a\n\n1, 0\n1 0\n0, 0\n0, 0", "invalid_state Line 4: '1 0'"),
        ("1, 0\n0, 0, 0\n0, 0\n0, 0", "invalid_state Line 2: '0, 0, 0'"),
        ("0,5;0\n" * 4, "invalid_state Line 1"),
        ("1;0\n0,5;\n0;0\n0;0", "invalid_state Line 2"),
        ("0,5\t0\n" * 4, "invalid_state Line 1"),
        ("1, 0\n0,\n, 0\n0, 0", "invalid_state Line 2"),
        ("1\n0\n0\n0\n", "invalid_state Line 1"),
        ("imag, real\n" + LINES, "invalid_state Line 1"),
        ("1, 0\nreal, imag\n0, 0\n0, 0\n0, 0", "invalid_state Line 2"),
        ('1, 0\n"0\n",0\n0, 0\n0, 0', "invalid_state Line 2"),
        ("1, 0\n0, 0\n\n0, nan\n0, 0", "invalid_state Line 4: nanj is not finite"),
        ("1, 0\n1e39, 0\n0, 0\n0, 0", "invalid_state Line 2: (1e+39+0j) is too large for single"),
        ("1, 0\n" + "0" * 5000, "invalid_state Line 2 has more than 4,096 characters"),
        ("1, 0\n0, 0\n0, 0, 0\n0\n", "invalid_state Line 3"),
        ("1, 0\n0, 0\n0 0, 0\n0, 0\n", "invalid_state Line 3"),
        ("1, 0\n0, 0\ntrue, 0\n0, 0\n", "invalid_state Line 3"),
        (f"1, 0\n0, 0\n1{'0' * 400}, 0\n0, 0\n", "invalid_state Line 3: (inf+0j) is not finite"),
        (f"1, 0\n0, 0\n0,{' ' * 5000}0\n0, 0\n", "invalid_state Line 3 has more than 4,096 characters"),
        ("1, 0\n0, 0\n0, 0\n", "wrong_size The text has 3 lines"),
        ("", "wrong_size The text has 0 lines"),
        (LINES + "0, 0\n", "wrong_size The text has at least 5 lines"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_text_is_refused_by_line(decode, text, expected):
    assert refusal(decode, TextDecoder(SINGLE), text.encode()).startswith(expected)


def test_comments_cannot_make_an_upload_endless():
    with pytest.raises(InvalidRequest, match="more than 1,049,600 bytes"):
        TextDecoder(VECTOR).decode(b"# more\n" * 200_000, is_last=False)


@pytest.mark.parametrize("shape", [StateShape(15, "statevector", "double"), StateShape(15, "statevector", "single")])
def test_printed_text_reads_back_bit_for_bit(shape):
    real_type = np.dtype(float if shape.precision == "double" else np.float32)
    numbers = np.frombuffer(np.random.default_rng(1).bytes(real_type.itemsize << 16), real_type).copy()
    numbers[~np.isfinite(numbers)] = -0.0
    entries = numbers.view(np.result_type(real_type, np.complex64))

    text = b"".join(encode_lines(entries))
    decoder, half = TextDecoder(shape), len(text) // 2  # The first piece goes to one parser, and the rest to another.
    halves = decoder.decode(text[:half], is_last=False), decoder.decode(text[half:-1], is_last=True)
    assert np.concatenate(halves).tobytes() == entries.tobytes()
    assert [float(number) for number in text.splitlines()[-1].split(b", ")] == numbers[-2:].tolist()


@pytest.mark.parametrize("dtype", ["<c16", ">c16", "<c8", ">f8", "<f2", "<i8", ">i2", "u1"])
def test_any_numeric_dtype(decode, dtype):
    data = npy_bytes(np.array([3, 0, 1, 2], dtype))
    assert decode(NpyDecoder(VECTOR, len(data)), data).tolist() == [3, 0, 1, 2]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_npy_and_a_column_vector(decode, version):
    npy.write_array(file := io.BytesIO(), ENTRIES.reshape(4, 1), version)
    assert decode(NpyDecoder(VECTOR, None), file.getvalue()).tolist() == ENTRIES.tolist()


def with_header(text):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "invalid_state The body is not a .npy file"),
        (LINES.encode(), "invalid_state The body is not a .npy file"),
        (npy_bytes(ENTRIES)[:40], "invalid_state The .npy header"),
        (with_header(b"{'descr': '<c16', 'shape': ((("), "invalid_state The .npy header"),
        (with_header(b"{[]: 1}"), "invalid_state The .npy header"),
        (npy_bytes(np.array([1, None, 0, 0])), "invalid_state The array's dtype is 'object'"),
        (npy_bytes(np.array(list("1000"))), "invalid_state The array's dtype"),
        (npy_bytes(np.zeros(4, "f8,f8")), "invalid_state The array's dtype"),
        (npy_bytes(np.array([0, 0, np.inf, 0])), "invalid_state Entry 2 of the file: inf is not finite"),
        (npy_bytes(np.array([0, 1e39, 0, 0])), "invalid_state Entry 1 of the file: 1e+39 is too large for single"),
        (npy_bytes(np.zeros(8)), "wrong_size The array's shape is (8,) and not (4,)"),
        (npy_bytes(np.eye(2)), "wrong_size The array's shape is (2, 2)"),
        (npy_bytes(ENTRIES)[:-1], "wrong_size The file is cut short after 63 of 64 bytes"),
        (npy_bytes(ENTRIES) + b"\n", "wrong_size The file goes on"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_bad_npy_file_is_refused(decode, data, expected):
    assert refusal(decode, NpyDecoder(SINGLE, None), data).startswith(expected)


def test_a_wrong_length_is_refused_from_the_header():
    data = npy_bytes(np.eye(2))
    with pytest.raises(InvalidRequest, match="cut short"):
        NpyDecoder(MATRIX, len(data) - 8).decode(data[:128], is_last=False)

"""An archive of samples is checked, whether or not it is compressed."""

import numpy as np
import pytest
from built_models import model, node, real
from command import attempt
from small_models import saved


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_one_wrong_bit_is_refused(save, tmp_path):
    path = saved(model([node("MatMul", "x w")], {"x": real(1, 64)}, w=real(64, 64)), tmp_path)
    save(tmp_path / "data.npz", x=real(16, 1, 64))
    contents = bytearray((tmp_path / "data.npz").read_bytes())
    contents[len(contents) // 2] ^= 1
    (tmp_path / "data.npz").write_bytes(contents)
    done = attempt("quantize", path, "-o", tmp_path / "out.onnx", "--data", tmp_path / "data.npz")
    assert done.returncode == 1
    assert "data.npz" in done.stderr and "array 'x'" in done.stderr and "damaged" in done.stderr
    assert not (tmp_path / "out.onnx").exists()

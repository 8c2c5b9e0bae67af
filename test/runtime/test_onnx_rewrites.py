import numpy as np
import onnx_ir
import onnxruntime

from uw_enhance.runtime.onnx_rewrites import reduce_node_count

GRAPH = """
<ir_version: 10, opset_import: ["" : 18]>
graph (float[1,2,3,3] x) => (float[1,2,3,3] ramp, float[1,2,3,3] quotient, float[1,2,3,3] clipped,
                             float[1,2,1,1] scaled_mean, float[1,2,1,1] swapped_mean)
<float zero = {0}, float one = {1}, float two = {2}, int64[2] axes = {2, 3}, int64[1] flat = {-1},
 int64[1,2,1,1] order = {0, 1}, int64[1,2,1,1] swap = {1, 0},
 float[1,2,3,3] a, float[1,2,3,3] b, float[1,2,3,3] c, float[1,2,3,3] d, float[1,2,3,3] e,
 float[1,2,3,3] inverse, float[1,2,1,1] mean, float[2] values, float[1,2,1,1] same>
{
    a = Mul(x, two)
    b = Add(a, one)
    c = Sub(two, b)
    d = Div(c, two)
    e = Sub(d, one)
    ramp = Clip(e, zero, one)
    clipped = Clip(e, zero, two)
    inverse = Reciprocal(x)
    quotient = Mul(inverse, two)
    mean = ReduceMean(x, axes)
    values = Reshape(mean, flat)
    same = Gather(values, order)
    scaled_mean = Mul(same, two)
    swapped_mean = Gather(values, swap)
}
"""


def run_model(model):
    session = onnxruntime.InferenceSession(onnx_ir.to_proto(model).SerializeToString())
    return session.run(None, {"x": np.linspace(-3, 1, 18, dtype="f").reshape(1, 2, 3, 3)})


def test_rewrites_preserve_outputs():
    model = onnx_ir.from_onnx_text(GRAPH)
    expected = run_model(model)
    reduce_node_count(model)
    operators = [node.op_type for node in model.graph]
    assert {"HardSigmoid", "GlobalAveragePool"} <= {*operators}
    assert [operators.count(name) for name in ("Clip", "Gather", "Reciprocal")] == [1, 1, 0]
    for actual, reference in zip(run_model(model), expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=1e-6)

"""The source of the CPU kernel, which `apply_numba` compiles and calls.

The loop over pixels is written in LLVM's vector operations, because automatic
vectorization of interleaved channels takes twice as long. Numba's cache tracks only the file of
`correct_rows`, so all the code that it calls must be in this file.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from uw_enhance.frame import FloatArray, ImageArray

BLOCK_PIXELS = 8
# `_correct_span` reads and overwrites up to this many values after the end of its span.
MAX_OVERRUN = 3 * BLOCK_PIXELS + 4
_PACK_RANGES = {"packssdw": (-32768, 32767), "packusdw": (0, 65535), "packuswb": (0, 255)}
_INT32 = ir.IntType(32)
_FLOATS, _INTEGERS = (ir.VectorType(item, BLOCK_PIXELS) for item in (ir.FloatType(), _INT32))


class _BlockBuilder:
    """Emits operations on blocks of 8 pixels, through the `ir.IRBuilder` `builder`.

    A block is loaded and stored in overlapping 128-bit groups of whole pixels, because shuffles
    within 128 bits are the fastest.
    """

    def __init__(self, builder: Any, has_avx2: bool) -> None:
        self._builder, self._has_avx2 = builder, has_avx2

    def broadcast_scalar(self, value: Any, lane_count: int = BLOCK_PIXELS) -> Any:
        vector = self._builder.insert_element(ir.VectorType(value.type, 1)(None), value, _INT32(0))
        return self._select_lanes([vector], [0] * lane_count)

    def multiply_add(self, first: Any, second: Any, addend: Any) -> Any:
        product = self._builder.fmul(first, second, flags=["contract"])
        return self._builder.fadd(product, addend, flags=["contract"])

    def load_channels(self, pointer: Any, channel_count: int) -> list[Any]:
        """Return each channel of the block at `pointer`, as floats."""
        builder, group_pixels = self._builder, 32 // pointer.type.pointee.width
        if channel_count == 1:
            values = builder.load(self._cast_pointer(pointer, BLOCK_PIXELS), align=1)
            return [builder.uitofp(values, _FLOATS)]
        groups = [builder.load(item, align=1) for item in self._get_group_pointers(pointer)]
        zeros, zero_lane = groups[0].type(None), 4 * BLOCK_PIXELS
        starts = [3 * pixel + pixel // group_pixels * group_pixels for pixel in range(BLOCK_PIXELS)]
        channels = []
        for channel in range(3):  # zeros extend each value to 32 bits, little-endian
            words = ([start + channel, *[zero_lane] * (group_pixels - 1)] for start in starts)
            lanes = self._select_lanes([*groups, zeros], (lane for word in words for lane in word))
            channels.append(builder.sitofp(builder.bitcast(lanes, _INTEGERS), _FLOATS))
        return channels

    def store_channels(self, pointer: Any, channels: Sequence[Any], max_value: Any) -> None:
        """Truncate the float `channels`, clip them to [0, `max_value`] and store the block."""
        builder, group_pixels = self._builder, 32 // int(max_value.type.width)
        integers = [builder.fptosi(item, _INTEGERS) for item in channels] * 3  # mono repeats
        pairs = [(integers[0], integers[1]), (integers[2], integers[2])]
        if max_value.type.width == 8:
            words = [self._pack_integers(*pair, "packssdw") for pair in pairs]
            vectors = [self._pack_integers(words[0], words[-1], "packuswb")]
        else:
            limit = self.broadcast_scalar(max_value, 2 * BLOCK_PIXELS)
            words = [self._pack_integers(*pair, "packusdw") for pair in pairs]
            vectors = [
                builder.select(builder.icmp_unsigned("<", item, limit), item, limit)
                for item in words
            ]

        def get_lane(pixel: int, channel: int) -> int:
            vector_index, position = divmod(channel, group_pixels)
            return 4 * (group_pixels * (2 * vector_index + pixel // 4) + position) + pixel % 4

        if len(channels) == 1:
            values = self._select_lanes(vectors, (get_lane(x, 0) for x in range(BLOCK_PIXELS)))
            builder.store(values, self._cast_pointer(pointer, BLOCK_PIXELS), align=1)
            return
        lanes = []
        for start in range(0, BLOCK_PIXELS, group_pixels):
            pixels = range(start, start + group_pixels)
            lanes += [get_lane(pixel, channel) for pixel in pixels for channel in range(3)]
            lanes += lanes[-1:] * group_pixels  # padding, which the next group overwrites
        block, group_size = self._select_lanes(vectors, lanes), 4 * group_pixels
        for index, group_pointer in enumerate(self._get_group_pointers(pointer)):
            group = self._select_lanes([block], range(index * group_size, (index + 1) * group_size))
            builder.store(group, group_pointer, align=1)

    def _pack_integers(self, first: Any, second: Any, instruction: str) -> Any:
        """Clip two signed vectors, and halve their items' width, as the x86 `instruction` does.

        The result has the lower halves of `first` and `second`, then their upper halves.
        """
        builder, count = self._builder, 2 * first.type.count
        result_type = ir.VectorType(ir.IntType(first.type.element.width // 2), count)
        if self._has_avx2:  # LLVM would add five shuffles, and the kernel would take 27% longer
            function_type = ir.FunctionType(result_type, [first.type, second.type])
            name = f"llvm.x86.avx2.{instruction}"
            function = cgutils.get_or_insert_function(builder.module, function_type, name)  # type: ignore[no-untyped-call]
            return builder.call(function, [first, second])
        quarters = np.arange(count).reshape(4, -1)[[0, 2, 1, 3]]
        values = self._select_lanes([first, second], quarters.ravel().tolist())
        for operator, bound in zip("><", _PACK_RANGES[instruction], strict=True):
            limit = values.type([bound] * count)
            values = builder.select(builder.icmp_signed(operator, values, limit), values, limit)
        return builder.trunc(values, result_type)

    def _cast_pointer(self, pointer: Any, lane_count: int) -> Any:
        vector_type = ir.VectorType(pointer.type.pointee, lane_count)
        return self._builder.bitcast(pointer, vector_type.as_pointer())

    def _get_group_pointers(self, pointer: Any) -> list[Any]:
        group_pixels = 32 // pointer.type.pointee.width
        return [
            self._cast_pointer(self._builder.gep(pointer, [_INT32(3 * pixel)]), 4 * group_pixels)
            for pixel in range(0, BLOCK_PIXELS, group_pixels)
        ]

    def _select_lanes(self, vectors: list[Any], indices: Iterable[int]) -> Any:
        """Return the lanes `indices` of the concatenation of `vectors`, which have one type."""
        if len(vectors) > 2:
            pairs = [vectors[index : index + 2] for index in range(0, len(vectors), 2)]
            joined = [self._select_lanes(pair, range(2 * pair[0].type.count)) for pair in pairs]
            return self._select_lanes(joined, indices)
        lanes = list(indices)
        mask = ir.VectorType(_INT32, len(lanes))(lanes)
        return self._builder.shuffle_vector(vectors[0], vectors[-1], mask)


def _emit_span(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """Emit the body of `_correct_span`, with a loop for mono and one for color."""
    arrays = [
        context.make_array(array_type)(context, builder, array)
        for array_type, array in zip(signature.args, arguments[:4], strict=False)
    ]
    pointers, mixing_size = [item.data for item in arrays], arrays[2].nitems
    _, _, cpu_features = context.codegen().magic_tuple()
    blocks = _BlockBuilder(builder, has_avx2="+avx2" in cpu_features)
    with builder.if_else(builder.icmp_signed("==", mixing_size, mixing_size.type(1))) as branches:
        for branch, channel_count in zip(branches, (1, 3), strict=True):
            with branch:
                _emit_loop(builder, blocks, channel_count, *pointers, *arguments[4:])


def _emit_loop(builder: Any, blocks: _BlockBuilder, channel_count: int, *arguments: Any) -> None:
    """Emit the loop of `_correct_span`, given its `arguments` with each array as a pointer."""
    source, target, mixing, spans, offset, block_count, span_index, max_value = arguments
    max_value = builder.trunc(max_value, target.type.pointee)

    def load_coefficients(pointer: Any, count: int) -> list[Any]:
        values = (builder.load(builder.gep(pointer, [_INT32(index)])) for index in range(count))
        return [blocks.broadcast_scalar(value) for value in values]

    matrix, term_count = load_coefficients(mixing, channel_count**2), 2 * channel_count
    span = builder.gep(spans, [builder.mul(span_index, span_index.type(2 * term_count))])
    coefficients = load_coefficients(span, 2 * term_count)
    positions = _FLOATS([pixel / BLOCK_PIXELS for pixel in range(BLOCK_PIXELS)])
    steps = coefficients[term_count:]
    variables = [  # the gains, then the offsets
        cgutils.alloca_once_value(builder, blocks.multiply_add(positions, step, first))  # type: ignore[no-untyped-call]
        for first, step in zip(coefficients[:term_count], steps, strict=True)
    ]
    with cgutils.for_range(builder, block_count) as loop:
        index = builder.add(
            offset, builder.mul(loop.index, offset.type(channel_count * BLOCK_PIXELS))
        )
        inputs, outputs = blocks.load_channels(builder.gep(source, [index]), channel_count), []
        terms = [builder.load(variable) for variable in variables]
        for channel in range(channel_count):
            row = matrix[channel * channel_count : (channel + 1) * channel_count]
            mixed = builder.fmul(row[0], inputs[0])
            for coefficient, values in zip(row[1:], inputs[1:], strict=True):
                mixed = blocks.multiply_add(coefficient, values, mixed)
            outputs.append(blocks.multiply_add(mixed, *terms[channel::channel_count]))
        blocks.store_channels(builder.gep(target, [index]), outputs, max_value)
        for variable, term, step in zip(variables, terms, steps, strict=True):
            builder.store(builder.fadd(term, step), variable)


@intrinsic
def _correct_span(  # type: ignore[no-untyped-def]
    _, source, target, mixing, spans, offset, block_count, span_index, max_value
):
    """Correct `block_count` blocks of `source` into `target`, from the value at `offset`."""
    return types.void(source, target, mixing, spans, *[types.intp] * 4), _emit_span


def correct_rows(
    source: ImageArray,
    target: ImageArray,
    mixing: FloatArray,
    span_grid: FloatArray,
    span_bounds: NDArray[np.intp],
    max_value: int,
    spans: FloatArray,
    padded_source: ImageArray,
    padded_target: ImageArray,
    start_row: int,
    end_row: int,
) -> None:
    """Correct rows of interleaved values. `Correction.fold_formats` provides `mixing`.

    Gains and offsets are linear within a span: the columns between two `span_bounds`. For each row
    of the grid and each span, `span_grid` has their values at its first pixel, then their changes
    per block. The caller allocates the temporary arrays, because allocation in Numba doubles the
    compile time: `spans` is one row of `span_grid`, and the padded arrays are one row of `source`
    and of `target` plus `MAX_OVERRUN` values.
    """
    (height, row_size), last_row = source.shape, len(span_grid) - 1
    for y in range(start_row, end_row):
        position = min(max((y + 0.5) * len(span_grid) / height - 0.5, 0.0), float(last_row))
        upper, lower = span_grid[int(position)], span_grid[min(int(position) + 1, last_row)]
        y_weight = np.float32(position - int(position))
        for index in range(len(spans)):
            spans[index] = upper[index] + y_weight * (lower[index] - upper[index])
        # An overrun into later rows is harmless, because they are written afterwards.
        needs_padding = (end_row - 1 - y) * row_size < MAX_OVERRUN
        for index in range(row_size if needs_padding else 0):
            padded_source[index] = source[y, index]
        pixels = padded_source if needs_padding else source[y]
        output = padded_target if needs_padding else target[y]
        for index in range(len(span_bounds) - 1):
            start, end = span_bounds[index], span_bounds[index + 1]
            blocks = len(mixing) * start, (end - start - 1) // BLOCK_PIXELS + 1
            _correct_span(pixels, output, mixing, spans, *blocks, index, max_value)  # type: ignore[call-arg]
        for index in range(row_size if needs_padding else 0):
            target[y, index] = padded_target[index]

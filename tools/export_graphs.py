"""`make graphs`: regenerates the ONNX graph of each bundled model."""

from uw_enhance.models.metadata import BUNDLED_MODELS, read_metadata
from uw_enhance.runtime.onnx_export import export_graph


def main() -> None:
    exported_settings = []
    for weights in map(read_metadata, BUNDLED_MODELS):
        if weights.settings in exported_settings:  # `load_graph` reads the first model's graph
            continue
        exported_settings.append(weights.settings)
        weights.path.with_suffix(".onnx").write_bytes(export_graph(weights.settings))


if __name__ == "__main__":
    main()

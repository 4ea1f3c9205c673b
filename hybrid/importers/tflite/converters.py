"""The converter of each operator, by its name in TFLite."""

from hybrid.importers.tflite import convolution, detection, elementwise, images, indexing, recurrent, reduction, shapes
from hybrid.importers.tflite.call import Converter

CONVERTERS: dict[str, Converter] = {
    kind: converter
    for family in (convolution, detection, elementwise, images, indexing, recurrent, reduction, shapes)
    for kind, converter in family.CONVERTERS.items()
}

"""Pictures from arrays, as Qt shows them."""

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QImage, QPixmap


def to_qimage(picture: np.ndarray) -> QImage:
    """From (row, column, 3) uint8."""
    height, width, _ = picture.shape
    return QImage(picture.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()


def fitted(picture: QImage, size: QSize) -> QPixmap:
    """As large as fits into that size."""
    how = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
    return QPixmap.fromImage(picture.scaled(size, *how))

"""The heat map that the large view shows beside an image."""

from dataclasses import dataclass

import numpy as np

from shiftgraph.imaging.thumbnails import encode_jpeg_preview
from shiftgraph.model.explanation import Explanation
from shiftgraph.model.model import Model
from shiftgraph.workbench.session import Session
from shiftgraph.workbench.training import get_samples_to_predict


@dataclass(frozen=True)
class HeatmapPreview:
    """An image with a heat map drawn over it.

    Attributes:
        jpeg: The encoded image.
        class_name: The class whose evidence it shows, or None if it shows what is anomalous.
    """

    jpeg: bytes
    class_name: str | None


def create_heatmap_preview(session: Session, index: int, max_side: int) -> HeatmapPreview | None:
    """Explain the prediction that the page shows for the image at `index`.

    Returns None if there is no prediction yet, no image file or no encoder.
    """
    dataset, predictions = session.dataset, session.model_state.predictions
    if predictions.model is None or not dataset.is_embedded[index]:
        return None

    def explain_image(model: Model) -> Explanation:
        return model.explain_samples(get_samples_to_predict(dataset, np.array([index]), model))[0]

    # Only the saved model has a patch detector, unless the base model has one.
    explanation, saved_model = None, session.model_state.saved_model
    if saved_model and saved_model.patch_detector and not predictions.model.patch_detector:
        explanation = explain_image(saved_model)
    if explanation is None or explanation.heatmap_kind == "class":
        explanation = explain_image(predictions.model)
    if explanation.heatmap is None:
        return None
    class_name = None
    if explanation.heatmap_kind == "class":
        with session.store.lock:
            state = session.store.state
            class_name = state.get_current_name(explanation.closest, predictions.event_id)
        if class_name is None:  # The class was undone since the model was fitted.
            return None
    jpeg = encode_jpeg_preview(dataset.paths[index], max_side, heatmap=explanation.heatmap)
    return HeatmapPreview(jpeg, class_name)

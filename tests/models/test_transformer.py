import copy
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

from godiff_edge.data.letterbox import PAD_VALUE
from godiff_edge.errors import UserError
from godiff_edge.models.families import build_detector
from godiff_edge.models.transformer_losses import as_labels
from godiff_edge.models.transformer_weights import matching_rows
from tests.tiny_models import CLASSES, SIZE, tiny_batch, tiny_spec

FAMILIES = ("detr", "rtdetr-v2", "d-fine")
KNOWN = ("person", "bicycle", "kite", "car", "motorbike")


@pytest.fixture(scope="module", params=FAMILIES)
def checkpoint(request, tmp_path_factory):
    """A detector of the KNOWN classes, and the folder that the library saved it in."""
    torch.manual_seed(0)
    source = build_detector(tiny_spec(request.param), KNOWN).eval()
    for weight in source.parameters():  # Many heads start at zero, or all alike.
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    folder = tmp_path_factory.mktemp(request.param)
    source.model.save_pretrained(folder)
    return source, folder


def from_checkpoint(family, folder, classes=CLASSES, **config):
    return build_detector(tiny_spec(family, pretrained=True, checkpoint=str(folder), config=config), classes)


def test_classes_match_under_their_usual_names():
    coco = dict(enumerate(["N/A", "person", "bicycle", "car", "motorcycle", "traffic light"]))
    ours = ["bike", "Motor", "Pedestrian", "rider", "traffic_light", "CAR"]
    assert matching_rows(ours, coco) == [2, 4, 1, None, 5, 3]


def test_fine_tuning_keeps_the_rows_of_matching_classes(checkpoint):
    source, folder = checkpoint
    tuned = from_checkpoint(
        source.spec.family, folder, ("motor", "car", "rider", "kite", "bike", "person")
    ).eval()
    arguments, _ = source.inputs(tiny_batch()[0])
    with torch.no_grad():
        before, after = source.model(**arguments), tuned.model(**arguments)
    torch.testing.assert_close(after.pred_boxes, before.pred_boxes)
    torch.testing.assert_close(after.logits[..., [5, 4, 3, 1, 0]], before.logits[..., :5])
    torch.testing.assert_close(after.logits[..., 2], before.logits[..., :5].mean(-1))  # The new class.
    torch.testing.assert_close(after.logits[..., 6:], before.logits[..., 5:])  # DETR's "no object".


def test_pixels_are_what_the_librarys_processor_makes(checkpoint):
    source, images = checkpoint[0], tiny_batch()[0]
    expected = source.processor(list(images.numpy()), do_resize=False, return_tensors="pt").pixel_values
    torch.testing.assert_close(source.inputs(images)[0]["pixel_values"], expected)


def test_detr_is_told_of_the_padding_and_places_boxes_within_the_frame():
    torch.manual_seed(0)
    detector = build_detector(tiny_spec("detr"), CLASSES).eval()
    images = tiny_batch(count=3)[0]
    images[0, 70:] = images[1, :, 50:] = images[2] = PAD_VALUE
    images[0, 20:40] = PAD_VALUE  # Grey within the frame is no padding.
    arguments, sizes = detector.inputs(images)
    assert sizes.tolist() == [[128, 70], [50, 96], [32, 32]]
    frames = [images[0, :70].numpy(), images[1, :, :50].numpy()]
    expected = detector.processor(frames, do_resize=False, return_tensors="pt").pixel_mask
    assert torch.equal(arguments["pixel_mask"][:2], expected.float())
    with torch.no_grad():
        centres = detector.detect(images)["boxes"].unflatten(2, (2, 2)).mean(2)
    assert (centres <= sizes[:, None]).all()


def test_the_losses_sum_to_the_librarys_and_ignoring_leaves_the_matches_alone(checkpoint):
    detector = copy.deepcopy(checkpoint[0]).train()
    images, targets = tiny_batch()
    torch.manual_seed(0)
    plain = detector(images, targets)
    torch.manual_seed(0)
    covered = detector(images, [replace(each, ignored=torch.tensor([[0.0, 0, *SIZE]])) for each in targets])
    torch.testing.assert_close((covered["box"], covered["giou"]), (plain["box"], plain["giou"]))
    detector.model.loss_function = detector.model.loss_function.library_loss
    torch.manual_seed(0)
    arguments, sizes = detector.inputs(images)
    expected = detector.model(**arguments, labels=as_labels(targets, sizes)).loss
    torch.testing.assert_close(sum(plain.values()), expected)


def test_a_detection_given_back_as_a_label_is_the_models_own_box(checkpoint):
    detector, (images, targets) = checkpoint[0], tiny_batch(count=1)
    images[:, 70:] = PAD_VALUE
    arguments, sizes = detector.inputs(images)
    with torch.no_grad():
        predicted, found = detector.model(**arguments).pred_boxes[0], detector.detect(images)["boxes"][0, :1]
    (label,) = as_labels([replace(targets[0], boxes=found)], sizes)
    assert (predicted - label["boxes"]).abs().amax(1).min() < 1e-5


def test_a_checkpoint_that_does_not_fit_is_refused(checkpoint, tmp_path):
    source, folder = checkpoint
    family = source.spec.family
    with pytest.raises(UserError, match="no longer fit"):
        from_checkpoint(family, folder, decoder_ffn_dim=48)
    with pytest.raises(UserError, match=f"not {FAMILIES[FAMILIES.index(family) - 1]}"):
        from_checkpoint(FAMILIES[FAMILIES.index(family) - 1], folder)
    with pytest.raises(UserError, match="could not be loaded"):
        from_checkpoint(family, tmp_path)


def test_wrong_settings_are_named():
    with pytest.raises(UserError, match="Did you mean 'num_queries'"):
        build_detector(tiny_spec("detr", config={"num_querys": 5}), CLASSES)
    config = tiny_spec("rtdetr-v2").config
    with pytest.raises(UserError, match="does not describe a model"):
        build_detector(tiny_spec("rtdetr-v2", config=config | {"d_model": "wide"}), CLASSES)
    with pytest.raises(UserError, match="128x96 image has only 252"):
        build_detector(tiny_spec("rtdetr-v2", config=config | {"num_queries": 300}), CLASSES)

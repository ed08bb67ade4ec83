import numpy as np
import pytest
import torch
from helpers import SyntheticDomains, make_fast_method
from torch.nn.functional import cross_entropy, instance_norm
from torch.testing import assert_close

import shiftgraph as sg
from shiftgraph.methods.gradient import baselines
from shiftgraph.utils.rng import create_generator


def test_stl_predicts_only_the_classes_of_the_given_domain():
    domains = SyntheticDomains()
    method = make_fast_method("stl").fit(*domains.draw(a="AB", b="CD"))
    assert set(method.predict(domains.draw(a="CD").x, "a")) <= {"A", "B"}


def test_pcgrad_projects_only_conflicting_gradients():
    gradients = torch.tensor([[1.0, 0, 0], [-1, 1, 0], [0, 0, 2]])
    expected = torch.tensor([[0.5, 0.5, 0], [0, 1, 0], [0, 0, 2]])
    assert_close(baselines.project_conflicting_gradients(gradients, create_generator()), expected)


def test_pcgrad_gradients_have_the_memory_format_of_their_parameters():
    weight = torch.ones(2, 3, 4, 4).to(memory_format=torch.channels_last).requires_grad_()
    expected = torch.arange(96.0).view(2, 3, 4, 4)
    losses = (weight * expected).sum()[None]
    baselines.PCGrad()._backpropagate(losses, [weight], create_generator())
    assert_close(weight.grad, expected)
    assert weight.grad.stride() == weight.stride()


def test_irm_scale_gradient_matches_autograd():
    logits, class_indices = torch.randn(6, 3, generator=create_generator()), torch.arange(6) % 3
    scale = torch.ones((), requires_grad=True)
    (expected,) = torch.autograd.grad(cross_entropy(logits * scale, class_indices), scale)
    assert_close(baselines.compute_scale_gradients(logits, class_indices).mean(), expected)


def test_mix_styles_mixes_channel_statistics_and_preserves_content():
    generator = create_generator()
    feature_maps = torch.randn(6, 2, 8, 8, generator=generator) + torch.arange(6.0).view(6, 1, 1, 1)
    mixed = baselines.mix_styles(feature_maps, 5, generator)
    assert_close(instance_norm(mixed), instance_norm(feature_maps), atol=1e-4, rtol=0)
    assert np.ptp(mixed.mean((1, 2, 3)).numpy()) < np.ptp(feature_maps.mean((1, 2, 3)).numpy())


def test_mixstyle_requires_fine_tuning(train_directory):
    with pytest.raises(sg.ShiftgraphError, match="`fine_tune=True`"):
        sg.fit(train_directory, method="mixstyle")

import pytest
import torch

from did import transforms


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def numbered(count, height, width):
    """Each pixel holds its position, plus 1,000 times its channel and 10,000 times its image."""
    position = torch.arange(height * width).view(height, width) + 1
    return (
        position + 1000 * torch.arange(3).view(3, 1, 1) + 10_000 * torch.arange(count).view(-1, 1, 1, 1)
    ).float()


@pytest.mark.parametrize("count, side", [(6, 4), (6, 12), (260, 12)])
def test_pixel_shuffle_keeps_each_images_pixels_whole(count, side):
    images = numbered(count, side, side + 1).contiguous(memory_format=torch.channels_last)
    shuffled = transforms.pixel_shuffle(images)
    assert torch.equal(shuffled.flatten(2).sort(2).values, images.flatten(2))
    assert (shuffled[:, 2] - shuffled[:, 0] == 2000).all()
    assert len((shuffled[:, 0] % 1000).unique(dim=0)) > 4
    assert not torch.equal(shuffled, transforms.pixel_shuffle(images))


@pytest.mark.parametrize("side", [3, 9])
def test_a_pixel_lands_anywhere_and_loses_its_neighbour(side):
    orders = torch.cat(
        [transforms.pixel_shuffle(numbered(4, side, side))[:, 0].flatten(1) % 1000 for _ in range(500)]
    )
    landings = torch.bincount((orders == 1).nonzero()[:, 1], minlength=side**2)
    expected = len(orders) / side**2
    assert ((landings - expected) ** 2 / expected).mean() < 2
    assert (orders.diff(dim=1) == 1).float().mean() == pytest.approx(1 / side**2, rel=0.25)


@pytest.mark.parametrize("height, width", [(8, 12), (9, 14)])
def test_patch_shuffle_moves_whole_patches(height, width):
    def patches(image):
        return sorted(image.unfold(1, 4, 4).unfold(2, 4, 4).permute(1, 2, 0, 3, 4).reshape(6, -1).tolist())

    images = numbered(5, height, width)
    shuffled = transforms.patch_shuffle(images, 4)
    assert all(patches(a) == patches(b) for a, b in zip(images, shuffled, strict=True))
    assert len((shuffled[:, 0] % 1000).unique(dim=0)) == 5
    assert torch.equal(shuffled[:, :, 8:], images[:, :, 8:])
    assert torch.equal(images, numbered(5, height, width))


def test_center_occlusion_blanks_the_middle_of_a_copy():
    images = numbered(2, 8, 10)
    expected = images.clone()
    expected[:, :, 2:6, 3:7] = 0
    assert torch.equal(transforms.center_occlusion(images, 4), expected) and images.all()


def test_crop_flip_shifts_by_up_to_four_of_32_pixels_and_mirrors_half():
    images = torch.zeros(600, 1, 32, 32, dtype=torch.uint8)
    images[:, :, 10, 5] = 1
    _, _, rows, columns = transforms.crop_flip(images).nonzero().T
    assert set(rows.tolist()) == set(range(6, 15))
    assert set(columns.tolist()) == {*range(1, 10), *range(22, 31)}
    assert 250 < (columns > 15).sum() < 350

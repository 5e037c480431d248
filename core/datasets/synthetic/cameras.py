"""Simulated cameras: backgrounds, viewpoints and color response."""

from dataclasses import dataclass

import cv2
import numpy as np

from core.arrays import Array
from core.datasets.synthetic.appearance import Appearance, parse_palette
from core.datasets.synthetic.pedestrian import HEIGHT, WIDTH, Canvas, Pose, draw_person


@dataclass(frozen=True, eq=False)
class Camera:
    name: str
    gain: tuple[float, float, float]  # per BGR channel
    gamma: float
    rear_view_rate: float
    wall_colors: Array
    ground_colors: Array


CAMERAS = (
    Camera(
        "camera_1",
        gain=(0.98, 1.0, 1.03),
        gamma=0.97,
        rear_view_rate=0.2,
        wall_colors=parse_palette("b0aa9e a8988c 9ca4b2 989ca8"),
        ground_colors=parse_palette("a8a49c b0a898 989ca8 9096a2"),
    ),
    Camera(
        "camera_2",
        gain=(1.02, 0.99, 0.97),
        gamma=1.02,
        rear_view_rate=0.5,
        wall_colors=parse_palette("b8aa9c b4988c a2a8b4 989ca8"),
        ground_colors=parse_palette("b0a49c b8a898 9a9ca6 9094a0"),
    ),
)
_FOLIAGE_COLOR = parse_palette("56744a")[0]
_GLASS_COLOR = parse_palette("66788e")[0]


def render_image(appearance: Appearance, camera: Camera, rng: np.random.Generator) -> Array:
    """Render a random pose and background as (HEIGHT, WIDTH, 3) uint8 BGR."""
    canvas = Canvas()
    ground = _draw_street(canvas, camera, rng)
    size = rng.uniform(0.86, 1.04)
    origin = (WIDTH / 2 + rng.normal(0, 2), (1 - size) * HEIGHT * rng.uniform(0.1, 0.9))
    canvas.set_transform(origin, (size * rng.choice([-1.22, 1.22]), size))
    pose = Pose(rng.random() < camera.rear_view_rate, rng.random(), rng.uniform(-1, 1))
    canvas.draw_ellipse((0, 122), (15, 4), ground * 0.72)  # the shadow
    draw_person(canvas, appearance, pose)
    return _apply_sensor_model(canvas.render_image(), camera, rng)


def _draw_street(canvas: Canvas, camera: Camera, rng: np.random.Generator) -> Array:
    """Draw the background and return the ground color."""
    wall = rng.choice(camera.wall_colors) * rng.uniform(0.96, 1.04)
    ground = rng.choice(camera.ground_colors) * rng.uniform(0.96, 1.04)
    horizon, slope = rng.uniform(25, 70), rng.uniform(-6, 6)
    canvas.draw_box(0, 0, WIDTH, HEIGHT, wall)
    decoration = rng.integers(3)
    if decoration == 0:
        for left in np.arange(rng.uniform(-20, 0), WIDTH, 24):
            canvas.draw_box(left, horizon - 48, left + 14, horizon - 16, (wall + _GLASS_COLOR) / 2.2)
    elif decoration == 1:
        for x, y, shade in rng.uniform((0, horizon - 12, 0.85), (WIDTH, horizon, 1.25), (7, 3)):
            canvas.draw_ellipse((x, y), (9, 8), _FOLIAGE_COLOR * shade)
    canvas.draw_polygon([(0, horizon), (WIDTH, horizon + slope), (WIDTH, HEIGHT), (0, HEIGHT)], ground)
    for depth in (0, 9, 23, 42, 68):
        canvas.draw_line([(0, horizon + depth), (WIDTH, horizon + depth + slope)], 0.7, ground * 0.88)
    return ground


def _apply_sensor_model(image: Array, camera: Camera, rng: np.random.Generator) -> Array:
    """Apply uneven illumination, color cast, lens blur and sensor noise."""
    illumination = cv2.resize(rng.normal(1, 0.06, (5, 3)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    gain = np.multiply(camera.gain, rng.normal(1, 0.012, 3)) * rng.uniform(0.94, 1.06)
    gamma_table = 255 * (np.arange(256) / 255) ** camera.gamma
    image = cv2.GaussianBlur(gamma_table[image] * illumination[..., None] * gain, (3, 3), rng.uniform(0.35, 0.6))
    noisy = image + rng.normal(0, 2, (HEIGHT, WIDTH, 1))
    return noisy.clip(0, 255).round().astype(np.uint8)

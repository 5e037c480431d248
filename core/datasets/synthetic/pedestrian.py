"""Drawing of one pedestrian on a canvas. x is measured from the body axis, and y from the top of the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from core.arrays import Array
from core.datasets.synthetic.appearance import Appearance

HEIGHT, WIDTH = 128, 48
_SUPERSAMPLING = 3

type Point = tuple[float, float]
_SHOULDERS, _HIPS, _KNEES, _ANKLES = 27, 66, 93, 117


class Canvas:
    """A surface that is supersampled for anti-aliasing. Points are (x, y) in output pixels, after the transform."""

    def __init__(self) -> None:
        self.pixels = np.zeros((HEIGHT * _SUPERSAMPLING, WIDTH * _SUPERSAMPLING, 3), np.uint8)
        self.set_transform((0, 0), (1, 1))

    def set_transform(self, origin: Point, scale: Point) -> None:
        """Scale and translate later shapes. A negative x scale flips them horizontally."""
        self._origin, self._scale = np.multiply(origin, _SUPERSAMPLING), np.multiply(scale, _SUPERSAMPLING)

    def draw_polygon(self, points: Sequence[Point], color: Array) -> None:
        cv2.fillPoly(self.pixels, [self._to_pixels(points)], color.tolist())

    def draw_box(self, left: float, top: float, right: float, bottom: float, color: Array) -> None:
        self.draw_polygon([(left, top), (right, top), (right, bottom), (left, bottom)], color)

    def draw_line(self, points: Sequence[Point], width: float, color: Array) -> None:
        thickness = max(1, round(width * abs(self._scale[0])))
        cv2.polylines(self.pixels, [self._to_pixels(points)], False, color.tolist(), thickness)

    def draw_limb(self, points: Sequence[Point], width: float, color: Array) -> None:
        """Draw a line with shaded edges."""
        self.draw_line(points, width, color * 0.8)
        self.draw_line([(x - 0.4, y) for x, y in points], width * 0.65, color)

    def draw_ellipse(self, center: Point, radii: Point, color: Array, arc: tuple[int, int] = (0, 360)) -> None:
        axes = np.abs(self._scale * radii).round().astype(int).tolist()
        cv2.ellipse(self.pixels, self._to_pixels([center])[0].tolist(), axes, 0, *arc, color.tolist(), -1)

    def fill_textured(self, points: Sequence[Point], texture: Canvas) -> None:
        """Fill a polygon with the pixels of `texture`."""
        mask = np.zeros(self.pixels.shape[:2], np.uint8)
        cv2.fillPoly(mask, [self._to_pixels(points)], 1)
        cv2.copyTo(texture.pixels, mask, self.pixels)

    def create_layer(self) -> Canvas:
        """Return an empty canvas with the same transform."""
        layer = Canvas()
        layer._origin, layer._scale = self._origin, self._scale
        return layer

    def render_image(self) -> Array:
        """Downsample to (HEIGHT, WIDTH, 3) uint8 BGR."""
        return cv2.resize(self.pixels, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)

    def _to_pixels(self, points: Sequence[Point]) -> Array:
        return (self._scale * points + self._origin).round().astype(np.int32)


@dataclass(frozen=True)
class Pose:
    """`turn` ranges from 0 (frontal) to 1 (profile), and `stride` from -1 to 1."""

    is_rear_view: bool
    turn: float
    stride: float


def draw_person(canvas: Canvas, appearance: Appearance, pose: Pose) -> None:
    half_width = (11.5 - 3.5 * pose.turn) * appearance.build
    if appearance.bag == "backpack" and not pose.is_rear_view:
        canvas.draw_limb([(-11 * pose.turn, 36), (-11 * pose.turn, 52)], 13, appearance.bag_color)
    far_hand = _draw_arm(canvas, appearance, pose, half_width, sign=1)
    _draw_legs(canvas, appearance, pose, half_width)
    _draw_torso(canvas, appearance, pose, half_width)
    _draw_arm(canvas, appearance, pose, half_width, sign=-1)
    _draw_bag(canvas, appearance, pose, half_width, far_hand)
    _draw_head(canvas, appearance, pose)


def _draw_legs(canvas: Canvas, appearance: Appearance, pose: Pose, half_width: float) -> None:
    for sign in (1, -1):
        swing = sign * pose.stride * (1.5 + 9 * pose.turn)
        offset = sign * half_width * (0.46 - 0.2 * pose.turn)
        hip = (sign * (half_width - 5.5), _HIPS)
        knee = (offset + 0.6 * swing + 2 * pose.turn, _KNEES)
        ankle = (offset + swing, _ANKLES - 4 * max(0, -sign * pose.stride))
        brightness = 0.88 if sign == 1 else 1
        if appearance.legwear == "trousers":
            canvas.draw_limb([hip, knee, ankle], 8.4 * appearance.build, appearance.bottom * brightness)
        else:
            canvas.draw_limb([hip, knee, ankle], 5.5, appearance.skin * brightness)
        if appearance.legwear == "shorts":
            canvas.draw_limb([hip, (knee[0], _KNEES - 8)], 8.8 * appearance.build, appearance.bottom * brightness)
        canvas.draw_ellipse((ankle[0] + 2 * pose.turn, ankle[1] + 4), (4 + 2 * pose.turn, 2.8), appearance.shoes)
    waist = half_width - 1.5
    flare, hem_height = (waist + 4, _KNEES - 3) if appearance.legwear == "skirt" else (waist, _HIPS + 6)
    canvas.draw_polygon([(-waist, 60), (waist, 60), (flare, hem_height), (-flare, hem_height)], appearance.bottom)


def _draw_torso(canvas: Canvas, appearance: Appearance, pose: Pose, half_width: float) -> None:
    hem = 80 if appearance.has_coat else _HIPS
    texture = canvas.create_layer()
    texture.draw_box(-20, 20, 20, hem, appearance.top * 0.85)
    texture.draw_box(2 - half_width, 20, half_width - 3.5, hem, appearance.top)
    front = 5 * pose.turn
    if appearance.pattern in ("stripes", "checks"):
        color = appearance.accent if appearance.pattern == "stripes" else (appearance.top + appearance.accent) / 2
        for y in range(_SHOULDERS + 2, hem, 6):
            texture.draw_box(-20, y, 20, y + 1.8, color)
        for x in range(-12, 13, 6) if appearance.pattern == "checks" else ():
            texture.draw_box(x, 20, x + 1.5, hem, color)
    elif appearance.pattern == "band":
        texture.draw_box(-20, 38, 20, 47, appearance.accent)
    elif appearance.pattern == "logo" and not pose.is_rear_view:
        texture.draw_ellipse((front, 41), (4.5, 5), appearance.accent)
    elif appearance.pattern == "open" and not pose.is_rear_view:
        opening = [(front - 3.5, 22), (front + 3.5, 22), (front + 2, _HIPS), (front - 2, _HIPS)]
        texture.draw_polygon(opening, appearance.accent)
    flare = half_width + (1 if appearance.has_coat else -0.8)
    right_edge = [(3.5, 22.5), (half_width - 1, 25.5), (half_width + 0.5, 31), (half_width - 1.5, 53), (flare, hem)]
    canvas.fill_textured(right_edge + [(-x, y) for x, y in reversed(right_edge)], texture)


def _draw_arm(canvas: Canvas, appearance: Appearance, pose: Pose, half_width: float, sign: int) -> Point:
    """Return the position of the hand."""
    swing = -sign * pose.stride * (1 + 7 * pose.turn)
    x = sign * half_width * (1 - 0.6 * pose.turn)
    shoulder, elbow = (x, _SHOULDERS + 2), (x + sign * 2 + 0.4 * swing, 48)
    wrist = (x + sign * 2 + swing + 2 * pose.turn, 64)
    hand = (wrist[0], wrist[1] + 4)
    canvas.draw_limb([shoulder, elbow, hand], 4.2, appearance.skin)
    sleeve = [shoulder, elbow, wrist] if appearance.has_long_sleeves else [shoulder, (elbow[0] - sign * 0.5, 40)]
    canvas.draw_limb(sleeve, 6, appearance.top * 0.95)
    return hand


def _draw_bag(canvas: Canvas, appearance: Appearance, pose: Pose, half_width: float, hand: Point) -> None:
    color, strap = appearance.bag_color, appearance.bag_color * 0.65
    if appearance.bag == "backpack" and pose.is_rear_view:
        x = -8 * pose.turn
        canvas.draw_limb([(x, 37), (x, 53)], 16, color)
        canvas.draw_box(x - 4.5, 48, x + 4.5, 56, color * 0.75)
    elif appearance.bag == "backpack":
        for sign in (1, -1):
            canvas.draw_line([(sign * half_width * 0.55, 25), (sign * half_width * 0.7, 46)], 1.8, strap)
    elif appearance.bag == "shoulder":
        canvas.draw_line([(half_width * 0.55, 25), (1 - half_width, 60)], 1.4, strap)
        canvas.draw_box(-half_width - 4, 59, 6 - half_width, 72, color)
        canvas.draw_box(-half_width - 4, 59, 6 - half_width, 63, strap)
    elif appearance.bag == "hand":
        x, y = hand
        canvas.draw_line([(x - 2.5, y + 7), hand, (x + 2.5, y + 7)], 0.8, strap)
        canvas.draw_polygon([(x - 4, y + 6), (x + 4, y + 6), (x + 5, y + 20), (x - 5, y + 20)], color)


def _draw_head(canvas: Canvas, appearance: Appearance, pose: Pose) -> None:
    front = 2.2 * pose.turn
    canvas.draw_line([(0, 18), (front / 2, 23)], 4.6, appearance.skin * 0.85)
    if appearance.hairstyle == "long":
        offset, width = (2, 7) if pose.is_rear_view else (4, 3.5)
        for x in (-offset, offset):
            canvas.draw_line([(x - front / 2, 12), (1.15 * x - front, 27)], width, appearance.hair)
    if pose.is_rear_view:
        canvas.draw_ellipse((front, 14), (5, 6.8), appearance.skin * 0.92)
        canvas.draw_ellipse((-front / 3, 12), (5.9, 7), appearance.hair)
    else:
        canvas.draw_ellipse((0, 11.5), (6, 6.8), appearance.hair)
        canvas.draw_ellipse((front, 15), (4.7, 6.2), appearance.skin)
        canvas.draw_ellipse((front / 2, 10.5), (5.3, 4), appearance.hair, arc=(180, 360))
        for eye in (-2, 2):
            canvas.draw_ellipse((1.6 * front + eye * (1 - pose.turn / 2), 14), (0.6, 0.6), np.full(3, 45.0))
    if appearance.hairstyle == "cap":
        canvas.draw_ellipse((0, 10.5), (6.3, 6.3), appearance.accent, arc=(180, 360))
        canvas.draw_line([(-5, 10.5), (5 + 2 * front, 10.5)], 1.4, appearance.accent * 0.8)

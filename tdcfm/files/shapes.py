"""Shapes in a problem file. `kind = "disc"` names `DiscTable`, and so on."""

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationInfo

from tdcfm import geometry
from tdcfm.files import limits
from tdcfm.files.tables import Table
from tdcfm.geometry import shape as combinations

Vector = list[float]
Matrix = list[list[float]]


def _beside_the_problem(name: Any, info: ValidationInfo) -> Path:
    if not isinstance(name, str):
        raise ValueError(f"expected a file's name in quotes, not {name!r}")
    path = info.context.folder / Path(name.replace("\\", "/")).expanduser()  # type: ignore[union-attr]
    if not path.is_file():
        raise ValueError(f"there is no file {path}: names are relative to the problem file")
    return path


def read_shape(table: Any, info: ValidationInfo) -> geometry.Shape:
    """The shape that a table describes."""
    context: Any = info.context
    context.shapes += 1
    if context.shapes > limits.SHAPES:
        raise ValueError(f"there are more than {limits.SHAPES:,} shapes: draw them as a map")
    read = ShapeTable.of_kind(table, info)
    return ~read.build() if read.outside else read.build()


File = Annotated[Path, PlainValidator(_beside_the_problem)]
Shape = Annotated[Any, PlainValidator(read_shape)]


class ShapeTable(Table):
    outside: bool = False

    @abstractmethod
    def build(self) -> geometry.Shape: ...


class DiscTable(ShapeTable):
    center: Vector
    radius: float

    def build(self) -> geometry.Shape:
        return geometry.Disc(self.center, self.radius)


class BoxTable(ShapeTable):
    low: Vector
    high: Vector

    def build(self) -> geometry.Shape:
        return geometry.Box(self.low, self.high)


class PolygonTable(ShapeTable):
    vertices: Matrix
    holes: list[Matrix] = Field([])

    def build(self) -> geometry.Shape:
        return geometry.Polygon(self.vertices, self.holes)


class QuadricTable(ShapeTable):
    matrix: Matrix
    center: Vector
    level: float = 1.0

    def build(self) -> geometry.Shape:
        return geometry.Quadric(self.matrix, self.center, self.level)


class MapTable(ShapeTable):
    file: File
    scale: float | None = None
    origin: Vector | None = None

    def build(self) -> geometry.Shape:
        return geometry.load_map(self.file, self.scale, self.origin)


class UnionTable(ShapeTable):
    parts: list[Shape] = Field(min_length=1, fail_fast=True)

    def build(self) -> geometry.Shape:
        return combinations.Union(tuple(self.parts))


class IntersectionTable(ShapeTable):
    parts: list[Shape] = Field(min_length=1, fail_fast=True)

    def build(self) -> geometry.Shape:
        return ~combinations.Union(tuple(~part for part in self.parts))

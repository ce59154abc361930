"""Sources and targets in a problem file."""

from abc import abstractmethod
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from tdcfm import geometry, marginals
from tdcfm.files import limits
from tdcfm.files.points import read_points
from tdcfm.files.shapes import File, Matrix, Shape, Vector
from tdcfm.files.tables import Table
from tdcfm.marginals import uniform


class EndTable(Table):
    @abstractmethod
    def build(self, walls: geometry.Shape | None) -> marginals.Marginal: ...


End = Annotated[Any, PlainValidator(EndTable.of_kind)]


class Gaussian(EndTable):
    mean: Vector
    std: float | Vector | None = None
    covariance: Matrix | None = None

    def build(self, walls: geometry.Shape | None) -> marginals.Marginal:
        return marginals.gaussian(self.mean, self.std, self.covariance)


class Mixture(EndTable):
    parts: list[End] = Field(min_length=1, max_length=limits.PARTS, fail_fast=True)
    weights: Vector | None = None

    def build(self, walls: geometry.Shape | None) -> marginals.Marginal:
        return marginals.mixture([part.build(walls) for part in self.parts], self.weights)


class Region(EndTable):
    shape: Shape

    def build(self, walls: geometry.Shape | None) -> marginals.Marginal:
        return uniform(self.shape, outside=walls)


class Points(EndTable):
    file: File
    columns: list[Any] | None = None
    decimal: str | None = None
    header: bool | None = None

    def build(self, walls: geometry.Shape | None) -> marginals.Marginal:
        points = read_points(self.file, self.columns, self.decimal, self.header)
        return marginals.as_marginal(points, str(self.file))

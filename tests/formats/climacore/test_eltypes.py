import pytest

from remapgpu.errors import RemapError
from remapgpu.formats.climacore.eltypes import parts_of

G = "ClimaCore.Geometry."
C12 = [("covariant", (0, 1))]
FLUX = [("covariant", (2,)), ("local", (0, 1, 2))]


@pytest.mark.parametrize(
    ("eltype", "paths"),
    [
        ("Float32", [""]),
        (G + "ZPoint{Float32}", [""]),
        (G + "LatLongZPoint{Float32}", ["lat", "long", "z"]),
        ("StaticArraysCore.SVector{2, Float32}", ["1", "2"]),
        ("@NamedTuple{ρ::Float32, sgs⁰::@NamedTuple{ρatke::Float32}}", ["ρ", "sgs⁰.ρatke"]),
        ("@NamedTuple{sgsʲs::NTuple{2, @NamedTuple{ρa::Float32}}}", ["sgsʲs.1.ρa", "sgsʲs.2.ρa"]),
        ("@NamedTuple{none::Tuple{}, nil::Nothing, q::Tuple{Float32, Float32}}", ["q.1", "q.2"]),
        ('@NamedTuple{var"a, {b}"::Float32}', ["a, {b}"]),
        ("NamedTuple{(:w,), Tuple{Float32}}", ["w"]),
        ('NamedTuple{(:a, :b, Symbol("c d"), :e), NTuple{4, Float32}}', ["a", "b", "c d", "e"]),
    ],
)
def test_members_in_order(eltype, paths):
    parts = parts_of(eltype)
    assert [".".join(part.path) for part in parts] == paths
    assert {(part.dtype.name, part.size) for part in parts} == {("float32", 1)}


@pytest.mark.parametrize(
    ("eltype", "axes"),
    [
        (G + "Covariant12Vector{Float64}", C12),
        ("Contravariant3Vector{Float64}", [("contravariant", (2,))]),
        ("UWVector{Float64}", [("local", (0, 2))]),
        ("CovariantVector{Float64, (1, 2), SVector{2, Float64}}", C12),
        ("AxisVector{Float64, Covariant12Axis, SVector{2, Float64}}", C12),
        (f"{G}AxisTensor{{Float64, 1, Tuple{{{G}CovariantAxis{{(1, 2)}}}}, SVector{{2, Float64}}}}", C12),
        ("Axis2Tensor{Float64, Tuple{CovariantAxis{(3,)}, LocalAxis{(1, 2, 3)}}, SMatrix{1, 3, Float64, 3}}", FLUX),
        (
            "Tensor{2, Float64, Tuple{Components{Covariant, (3,)}, Components{Orthonormal, (1, 2, 3)}}, "
            "SArray{Tuple{1, 3}, Float64, 2, 3}}",
            FLUX,
        ),
    ],
)
def test_every_spelling_of_vectors_and_tensors(eltype, axes):
    (part,) = parts_of(eltype)
    assert list(part.axes) == axes


@pytest.mark.parametrize(
    ("eltype", "message"),
    [
        ("ComplexF64", "'ComplexF64' isn't supported"),
        ("@NamedTuple{u::Cartesian123Vector{Float64}}", "'Cartesian123Vector' isn't supported"),
        ("UVVector{ForwardDiff.Dual{Nothing, Float64, 1}}", "UVVector of ForwardDiff.Dual"),
        ("AxisTensor{Float64, 2, Tuple{UVAxis, UVAxis}, Adjoint{Float64, SMatrix{2, 2}}}", "'Adjoint'"),
        ("", "malformed"),
        ("Tuple{Float64", "malformed"),
        ("Float64}", "malformed"),
        ("print('hello')", "malformed"),
        ("NamedTuple{(:a, :b), Tuple{Float64}}", "malformed"),
        ("CovariantVector{Float64, (1, 4), SVector{2, Float64}}", "malformed"),
        pytest.param("Tuple{" * 5000 + "}" * 5000, "malformed", id="deep"),
        ("NTuple{9999, NTuple{999999999999, Tuple{}}}", "over 10,000 members"),
    ],
)
def test_other_types_are_named(eltype, message):
    with pytest.raises(RemapError, match=message):
        parts_of(eltype)

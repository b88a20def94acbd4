"""The faults that RMSNorm kernels are known for. Each op's formula takes another way to r."""

from functools import partial

from opconform.inputs.values import as_scalar
from opconform.ops.rms.formulas import InverseRms, inverse_rms
from opconform.spec import Diagnosis, Op, Term, mean, round_to, rsqrt, size, sqrt, total


def of_r(op: Op) -> list[Diagnosis]:
    def wrong(key: str, sentence: str, r: InverseRms, clause: str = "eps") -> Diagnosis:
        tested_by = tuple(dict.fromkeys([clause, "eps", "formula"]))
        return Diagnosis(key, sentence, tested_by, partial(op.formula, inverse_rms=r))

    def fixed_eps(number: float) -> Diagnosis:
        sentence = f"eps is ignored, and {number:g} is used." if number else "eps is left out."
        constant = as_scalar(number)
        return wrong("eps_ignored", sentence, lambda x, eps, D: rsqrt(mean(x * x, D) + constant))

    return [
        *map(fixed_eps, (0, 1e-5, 1e-6, 1e-8, 1e-12)),
        wrong(
            "eps_outside_root",
            "eps is added after the square root.",
            lambda x, eps, D: 1 / (sqrt(mean(x * x, D)) + eps),
        ),
        wrong(
            "eps_before_mean",
            "eps is added to the sum of the squares before the division by D.",
            lambda x, eps, D: rsqrt((total(x * x, D) + eps) / size(D)),
        ),
        wrong(
            "divisor_d_minus_1",
            "the sum of the squares is divided by D − 1.",
            lambda x, eps, D: rsqrt(total(x * x, D) / (size(D) - 1) + eps),
            "formula",
        ),
        wrong(
            "intermediate_rounded",
            "the squares are taken in {dtype}.",
            lambda x, eps, D: rsqrt(mean(round_to(x * x, x.format), D) + eps),
            "final_rounding",
        ),
        wrong(
            "intermediate_rounded",
            "r is rounded to {dtype}.",
            lambda x, eps, D: round_to(inverse_rms(x, eps, D), x.format),
            "final_rounding",
        ),
    ]


def of_products(op: Op, scale: str, bias: str | None) -> list[Diagnosis]:
    def rounded(sentence: str, with_scale: bool) -> Diagnosis:
        def formula(x: Term, eps: Term, **vectors: Term) -> tuple[Term, ...]:
            r, gain = inverse_rms(x, eps, op.width), vectors[scale]
            y = round_to(x * r * gain, x.format) if with_scale else round_to(x * r, x.format) * gain
            shift = vectors.get(bias or "")
            return (y if shift is None else y + shift, r)[: len(op.outputs)]

        return Diagnosis("intermediate_rounded", sentence, ("final_rounding",), formula)

    found = [rounded(f"x·r is rounded to {{dtype}} before {scale} multiplies it.", False)]
    if bias:
        found.append(rounded(f"x·r·{scale} is rounded to {{dtype}} before {bias} is added.", True))
    return found

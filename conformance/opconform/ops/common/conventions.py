"""The conventions that more than one op has."""

from opconform.spec import Convention, Term, round_to

ROUND_BEFORE_GAMMA = Convention(
    "round_before_gamma",
    "The normalised value is rounded to x's dtype before the gain multiplies it.",
    "Llama in Hugging Face's transformers",
)
ONE_PLUS_GAMMA = Convention(
    "one_plus_gamma", "The gain is 1 + gamma, in FP32.", "Gemma in Hugging Face's transformers"
)
APPROXIMATE = Convention("approximate", "exp may be 2⁻¹³ of its value off, and tanh 2⁻¹¹.")
TF32_OPERANDS = Convention(
    "tf32",
    "FP32 operands of a product may be rounded or cut to 11 significant bits, and sums truncate.",
    "PyTorch on a GPU with allow_tf32",
)


def fp32_weights(*vectors: str) -> Convention:
    verb = "are" if vectors[1:] else "is"
    sentence = f"{' and '.join(vectors)} {verb} FP32, whatever x is."
    return Convention("fp32_weights", sentence, in_fp32=vectors)


def gained(normalised: Term, x: Term, gamma: Term, rounded: bool, one_plus: bool) -> Term:
    """A norm's product with its gain, under `round_before_gamma` and `one_plus_gamma`."""
    normalised = round_to(normalised, x.format) if rounded else normalised
    return normalised * (1 + gamma if one_plus else gamma)

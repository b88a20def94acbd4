from opconform.spec import FP32, Arg, Op, amax, exp, log, take, total


def formula(logits, target):
    """Each row's loss is minus the log of its target's softmax."""
    top = amax(logits, "V")
    return top + log(total(exp(logits - top), "V")) - take(logits, "V", target)


op = Op(
    "cross_entropy",
    formula,
    [
        Arg("logits", "in", "a score for each class", ("rows", "V"), domain=(-40, 10)),
        Arg("target", "in", "each row's class", ("rows",), indexes="V"),
        Arg("loss", "out", "each row's loss", ("rows",), typed=FP32),
    ],
)

"""Losses. Each gives a value for each row, since a mean over many rows is nearly the same for every input."""

from agent_env.generation.draft import Draft, Trait, Value, step


@step(Trait.SATURATED)
def soft_cap(d: Draft, x: Value) -> Value:
    cap = d.vary(2.0, 3.0)
    d.say("a tanh cap on the logits")
    return d.let("capped", f"{cap} * torch.tanh({x} / {cap})", x.shape, Trait.SATURATED)


@step(Trait.ROW_SCALED)
def temperature(d: Draft, x: Value) -> Value:
    values = d.positive("temperature", (*x.rows, 1))
    d.say("a temperature for each row", "Temperatures are positive.")
    return d.let("tempered", f"{x} / {values}", x.shape, Trait.ROW_SCALED)


@step()
def class_prior(d: Draft, x: Value) -> Value:
    prior = d.positive("prior", (x.width,), least=0.05)
    d.say("an adjustment by the logarithm of each class's prior", f"{prior} is positive.")
    return d.let("adjusted", f"{x} + {prior}.log()", x.shape)


@step()
def repetition_penalty(d: Draft, x: Value) -> Value:
    seen, penalty = d.input("seen", x.shape, "torch.rand({sizes}) < 0.2", "bool"), d.vary(1.3, 1.5)
    d.say(f"a repetition penalty on the classes in {seen}")
    code = f"torch.where({seen}, torch.where({x} > 0, {x} / {penalty}, {x} * {penalty}), {x})"
    return d.let("penalised", code, x.shape)


def _log_probs(d: Draft, x: Value) -> Value:
    return d.let("log_probs", f"{x}.log_softmax(-1)", x.shape)


def _picked(d: Draft, log_probs: Value) -> tuple[Value, Value]:
    labels = d.indices("labels", log_probs.rows, log_probs.width)
    return d.let("picked", f"{log_probs}.gather(-1, {labels}.unsqueeze(-1)).squeeze(-1)", log_probs.rows), labels


def _with_entropy(d: Draft, log_probs: Value) -> None:
    if d.maybe("entropy", 0.3):
        d.say("each row's entropy")
        d.output(d.let("entropy", f"-({log_probs}.exp() * {log_probs}).sum(-1)", log_probs.rows))


@step()
def cross_entropy(d: Draft, x: Value) -> Value:
    picked, labels = _picked(d, log_probs := _log_probs(d, x))
    title, code = d.pick(
        {
            "cross-entropy": f"-{picked}",
            "cross-entropy with label smoothing": f"-0.9 * {picked} - 0.1 * {log_probs}.mean(-1)",
            "cross-entropy with a z-loss": f"0.01 * {x}.logsumexp(-1).square() - {picked}",
            "cross-entropy with class weights": "",
        }
    )
    d.say(title)
    loss = d.let("loss", code or f"-{picked} * {d.positive('class_weights', (x.width,))}[{labels}]", x.rows)
    _with_entropy(d, log_probs)
    return loss


@step()
def cross_entropy_gradient(d: Draft, x: Value) -> Value:
    picked, labels = _picked(d, log_probs := _log_probs(d, x))
    hit = f"{labels}.unsqueeze(-1) == torch.arange({x}.shape[-1], device={x}.device)"
    target = d.let("one_hot", f"({hit}).float()", x.shape)
    d.say(f"cross-entropy with its gradient by {x}")
    d.output(d.let("grad", f"{log_probs}.exp() - {target}", x.shape))
    return d.let("loss", f"-{picked}", x.rows)


@step()
def policy_loss(d: Draft, x: Value) -> Value:
    picked, _ = _picked(d, log_probs := _log_probs(d, x))
    draw = f"torch.randn({{args}}) * 0.5 - math.log({x.width})"
    old = d.input("old_log_probs", x.rows, draw, "float32", fixed=True)
    advantages = d.input("advantages", x.rows, dtype="float32")
    ratio = d.let("ratio", f"torch.exp({picked} - {old})", x.rows)
    title, code = d.pick(
        {
            "PPO's clipped loss": f"-torch.minimum({ratio} * {advantages}, {ratio}.clamp(0.8, 1.2) * {advantages})",
            "a policy gradient with truncated importance weights": f"-{ratio}.clamp(max=2.0) * {advantages} * {picked}",
        }
    )
    loss = d.let("loss", code, x.rows)
    if penalised := d.maybe("kl"):
        d.update(loss, f"{loss} + 0.1 * ({ratio} - 1 - ({picked} - {old}))")
    d.say(title + " plus a KL penalty" * penalised)
    _with_entropy(d, log_probs)
    return loss


@step()
def divergence(d: Draft, x: Value) -> Value:
    teacher, student = d.input("teacher_logits", x.shape), _log_probs(d, x)
    target = d.let("teacher", f"{teacher.wide}.log_softmax(-1)", x.shape)
    title, code = d.pick(
        {
            "the KL divergence of the student from the teacher": "({1}.exp() * ({1} - {0})).sum(-1)",
            "the reverse KL divergence from the teacher": "({0}.exp() * ({0} - {1})).sum(-1)",
            "the total variation distance to the teacher": "0.5 * ({0}.exp() - {1}.exp()).abs().sum(-1)",
            "the symmetric KL divergence from the teacher": "(({0}.exp() - {1}.exp()) * ({0} - {1})).sum(-1)",
        }
    )
    d.say(title)
    return d.let("loss", code.format(student, target), x.rows)


@step()
def binary_loss(d: Draft, x: Value) -> Value:
    targets = d.input("targets", x.shape, "torch.rand({sizes}) < 0.3", "bool")
    margin = d.let("margin", f"torch.where({targets}, {x}, -{x})", x.shape)
    title, code = d.pick(
        {
            "binary cross-entropy": f"F.softplus(-{margin})",
            "the focal loss": f"(torch.sigmoid(-{margin}).square() * F.softplus(-{margin}))",
            "the squared hinge loss": f"F.relu(1 - {margin}).square()",
        }
    )
    d.say(f"{title} summed over each row")
    return d.let("loss", f"{code}.sum(-1)", x.rows)


@step()
def regression_loss(d: Draft, x: Value) -> Value:
    target = d.input("target", x.shape)
    error = d.let("error", f"{x} - {target}", x.shape)
    title, code = d.pick(
        {
            "Huber loss": f"torch.where({error}.abs() < 1, 0.5 * {error}.square(), {error}.abs() - 0.5)",
            "Charbonnier loss": f"torch.sqrt({error}.square() + 0.01)",
            "pinball loss": f"torch.maximum(0.9 * {error}, -0.1 * {error})",
            "Cauchy loss": f"torch.log1p({error}.square())",
        }
    )
    d.say(f"the mean {title} of each row")
    return d.let("loss", f"{code}.mean(-1)", x.rows)


@step(Trait.ROW_SCALED)
def triplet_loss(d: Draft, x: Value) -> Value:
    near, far = (d.input(hint, x.shape) for hint in ("positive", "negative"))
    title, code = d.pick(
        {"cosine": "-F.cosine_similarity({}, {}, dim=-1)", "Euclidean": "torch.linalg.vector_norm({} - {}, dim=-1)"}
    )
    gaps = [d.let(f"to_{each}", code.format(x, each.wide), x.rows) for each in (near, far)]
    d.say(f"a soft triplet loss on {title} distances")
    return d.let("loss", f"F.softplus({gaps[0]} - {gaps[1]})", x.rows)


def finish(d: Draft, loss: Value) -> None:
    if d.maybe("mask", 0.4):
        mask = d.input("loss_mask", loss.shape, "torch.rand({sizes}) < 0.9", "bool")
        d.needed_share *= 0.9
        d.enter("loss_mask", f"zeroing of the loss where {mask} is not set")
        loss = d.update(loss, f"{loss} * {mask}")
    if len(loss.shape) == 2 and d.maybe("sum"):
        d.enter("sequence_sum", "the sum of the loss over each sequence")
        loss = d.let("sequence_loss", f"{loss}.sum(1)", loss.rows)
    d.output(loss)


LOGIT_STEPS = (soft_cap, temperature, class_prior, repetition_penalty)
CLASS_LOSSES = (cross_entropy, cross_entropy, cross_entropy_gradient, policy_loss, divergence, binary_loss)
FEATURE_LOSSES = (regression_loss, triplet_loss)

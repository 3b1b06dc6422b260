"""Random models as users write them: a seeded grammar of Python source.

    source = random_source(seed)   # prints as a script that can be pasted
    models = build(source)         # {name: Model} to report, with evidence in the current universe

In a rule, `<R>` is a model of type R, made earlier or on the spot, `<dR>` a new distribution of
that type, `<r>` a constant, and `#` a name of its own. `<R!>` and `<R0>` are named models (for
evidence and for functions to close over), and `<R1>` is one that is the same each time.
"""

import math
import random
import re

import numpy as np
from scipy import special

import ppl

# R real, P positive, U in (0, 1), B Boolean, K in 0..2, N a count, I an integer, S a simplex.
# V, W, C and J are vectors of three R, P, B and K. M is a 2 x 3 matrix, and Q a covariance.
RULES = {
    "r": "0; 1; -1; 0.3; -0.7; 1.6; 2; -1.25; 0.55",
    "p": "1; 2; 0.6; 1.3; 2.5; 0.85",
    "u": "0.5; 0.2; 0.35; 0.7; 0.9",
    "b": "True; False",
    "k": "0; 1; 2",
    "n": "0; 1; 2; 3",
    "i": "-3; -1; 0; 1; 2",
    "v": "np.array([<r>, <r>, <r>]); np.array([0.4, -1.1, 0.9]); np.arange(3)",
    "w": "np.array([<p>, <p>, <p>])",
    "c": "np.array([<b>, <b>, <b>])",
    "j": "np.array([<k>, <k>, <k>])",
    "s": "np.array([0.2, 0.5, 0.3]); np.array([0.6, 0.1, 0.3])",
    "m": "np.array([[<r>, <r>, 0.5], [0.25, <r>, <r>]])",
    "q": "np.array([[1.0, 0.4, 0.1], [0.4, 2.0, -0.3], [0.1, -0.3, 1.5]]); np.eye(3)",
    "x": "0.37; -0.81; 1.43; 0.113",
    "y": "0.37; 1.43; 0.81; 2.17",
    "z": "0.37; 0.81; 0.113",
    "gap": "None; np.nan",
    "xs": "[<x>, <x>, <x>]; np.array([<x>, <x>, <x>]); [<x>, <gap>, <x>]; [<gap>, <x>, <gap>]",
    "ys": "[<y>, <y>, <y>]; [<y>, <y>, <gap>]",
    "ns": "[<n>, <n>, <n>]; [<gap>, <n>, <n>]",
    "bs": "[<b>, <b>, <b>]; [1, 0, <gap>]",
    "cmp": ">; <; >=; <=",
    "dR": """Normal(<R>, <P>, #); Normal(<R>, <P>, #); Normal(<r>, <p>, #); Laplace(<R>, <P>, #)
        StudentT(3 + <P>, <R>, <P>, #); Cauchy(<R>, <p>, #); Uniform(-3 - <P>, 2 + <P>, #)
        Mixture([<P>, <P>], [Normal(<R>, <P>), Laplace(<R>, <p>)], #)
        Mixture(<S>, Normal(<V>, <P>), #); Mixture([1, 2], [Normal(<R>, 1), Gamma(2, <P>)], #)
        Truncated(Normal(<R>, <P>), -2, 2 + <P>, #); Truncated(Normal(<R>, <P>), high=2, #)
        Truncated(Laplace(<R>, <P>), low=-1 - <P>, #); Truncated(Cauchy(<R>, <P>), -3, 3, #)
        Truncated(StudentT(4, <R>, <P>), low=-2, #)""",
    "dP": """HalfNormal(<P>, #); LogNormal(np.tanh(<R>), <u>, #); Exponential(<P>, #)
        Gamma(1 + <P>, <P>, #); InverseGamma(3 + <P>, <P>, #); HalfCauchy(<p>, #)
        HalfStudentT(4, <P>, #); Uniform(0.1, 2.5 + <P>, #); Truncated(Normal(<R>, <P>), 0.1, #)
        Truncated(Gamma(2, <P>), 0.2, 4, #); Truncated(Exponential(<P>), high=3, #)
        Truncated(LogNormal(<r>, <P>), 0.2, 5, #)
        Mixture([<U>, 0.5], [Exponential(<P>), Uniform(0.2, 3)], #)""",
    "dU": """Beta(1 + <P>, 1 + <P>, #); Beta(<p>, 2, #); Uniform(0, 1, #)
        Truncated(Normal(<U>, <P>), 0, 1, #); Truncated(Beta(2, 1 + <P>), 0.1, 0.9, #)""",
    "dB": """Flip(<U>, #); Flip(<u>, #); Flip(logit=<R>, #)
        Mixture([1, <P>], [Flip(<U>), Flip(0.1)], #)""",
    "dK": """Select([<P>, <P>, <p>], #); Select(<S>, #); Select(<W>, #); Binomial(2, <U>, #)
        DiscreteUniform(0, 2, #); DiscreteUniform(0, <K>, #); Binomial(<K>, <U>, #)
        Truncated(Poisson(<P>), high=2, #); Mixture([<P>, 1], [0, Binomial(2, <U>)], #)""",
    "dN": """Poisson(<P>, #); Geometric(0.2 + 0.7 * <U>, #); NegativeBinomial(<P>, <P>, #)
        Binomial(4, <U>, #); Binomial(<N>, <U>, #); Mixture([<U>, 1], [0, Poisson(<P>)], #)
        Truncated(Poisson(<P>), low=1, #); Truncated(Binomial(5, <U>), 1, 3, #)""",
    "dI": "DiscreteUniform(-2, 2, #); DiscreteUniform(-<K>, 1, #)",
    "dV": """Normal(<V>, <P>, #); Normal(<R>, <W>, #); Normal(<r>, <P>, shape=3, #)
        Laplace(<V>, <W>, #); StudentT(4, <V>, <P>, #); MultivariateNormal(<V>, <Q>, #)
        MultivariateNormal(<V>, cholesky=np.linalg.cholesky(<Q>), #); Uniform(-2 - <W>, 3, #)
        Mixture([<P>, 1], [Normal(<V>, 1), Normal(<R>, <P>)], #)
        Truncated(Normal(<V>, <P>), -2, 3, #)""",
    "dW": """HalfNormal(<P>, shape=3, #); Gamma(1 + <W>, <P>, #); Exponential(<W>, #)
        LogNormal(np.tanh(<V>), <u>, #)""",
    "dC": "Flip(<U>, shape=3, #); Flip(logit=<V>, #); Flip(<S>, #)",
    "dJ": "Select(<S>, shape=3, #); Binomial(2, <S>, #); DiscreteUniform(0, 2, shape=3, #)",
    "dS": "Dirichlet(1 + <W>, #); Dirichlet([2, 1, 3], #)",
    "dM": "Normal(<V>, <P>, shape=(2, 3), #); Normal(<M>, <W>, #); MultivariateNormal(<M>, <Q>, #)",
    "R": """<dR>; <dR>; <dR>; <dR>; <dR>; <dR>; <P>; <I>; <U>; <B>; Knob(<r>, -3, 3); <R> + <R>
        <R> - <P>; <R> * <U>; <R> / <P>; -<R>; <R> * <B>; <B> - <B>; <I> / 2; <R> // <p>; <R> % <p>
        <R> % -<p>; <I> // -0.75; np.fmod(<R>, <p>); np.tanh(<R>) ** <K>; np.tanh(<R>) ** 3
        2.0 ** -<K>; np.sin(<R>); np.log(<P>); np.arctan2(<R>, <P>); np.maximum(<R>, <R>)
        np.minimum(<R>, <I>); np.clip(<R>, -1, <P>); np.floor(<R>); np.sign(<R>); np.round(<R>)
        np.round(<R>, 1); np.where(<B>, <R>, <R>); np.cbrt(<R>); np.logaddexp(<R>, <R>)
        special.logit(<U>); special.erf(<R>); special.gammaln(<P>); <V>[<K>]; <V>[<k>]
        <V>[-1 - <K>]; <V>[<B>]; <V>.sum(); np.mean(<V>); <V> @ <V>; np.max(<V>); np.min(<V>)
        np.std(<V>); np.linalg.norm(<V>); np.prod(np.tanh(<V>)); <M>[<B>, <K>]; <M>[1][<K>]
        <M>.sum(); <V>[<C>].sum(); <V>[: <K>].sum(); np.median(<V>); sum([<R>, <R>, <B>])
        np.stack([<R>, <R>, <r>])[<K>]; ListModel([<R>, <R>, <r>])[<K>]; First(Pair(<R>, <B>))
        Second(Pair(<K>, <R>)); np.linalg.slogdet(<Q>)[1]; If(<B>, <R>, <R>); If(<B>, <dR>, <dR>)
        If(<B>, <dR>, <r>); If(<K>, <R>, <dP>); Dist((<U>, <R>), (<P>, <dR>))
        Dist((0.3, <r>), (0.7, <R>)); CPD(<B>, {True: <dR>, False: <R>})
        CPD(<K>, {0: <R>, 1: <dR>, 2: <r>})
        CPD(<B>, <B>, {(a, b): <R> if a else <r> * b for a in (0, 1) for b in (0, 1)})
        If(<R1> > 0, np.log(<R1>), <R>); If(<R1> > 0, np.sqrt(<R1>), <R1>)
        If(<K1> > 0, <R> / <K1>, <R>); If(<R1> > 0.2, Normal(0, <R1>, #), <R>)
        If(<K1> > 0, Normal(<R>, <K1>, #), <r>); If(<N1> < 3, <V>[<N1>], <R>)
        Chain(<B>, lambda t: <R0> if t else <dR0>); Chain(<K>, lambda k: [<R0>, <R0>, <r>][k])
        Chain(<R>, lambda x: Normal(x, <p>, #)); Chain(<K>, lambda k: Normal(k, 1 + k, #))
        Chain(<R>, lambda x: <R0> if x > <r> else x * <U0>)
        Chain(<R>, <B>, lambda x, t: Normal(x if t else -x, 1, #))
        Chain(<R>, lambda x: Normal(0, math.sqrt(x), #) if x > 0.1 else Constant(x))
        Chain(<N>, lambda n: sum([<R0>] * min(n, 3))); Apply(<R>, lambda x: math.sin(x) + abs(x))
        Apply(<R>, <R>, lambda x, y: min(x, y, 1)); Apply(<R>, <R>, max); Apply(<R>, math.atan)
        Apply(<R>, lambda x: x if x > 0 else x / 3)
        Apply(<R>, lambda x: math.log(x) if x > 0 else 0); Apply(<R>, lambda x: x % 1.5 - x // 2)
        Apply(<R>, <B>, lambda x, t: t and x); Apply(<R>, <I>, lambda x, k: k or x)
        Apply(<R>, lambda x: 1.0 if -1 < x < 1 else round(x, 1)); Apply(<R>, opaque)
        Apply(<R>, lambda x: divmod(x, 0.7)[1]); Apply(<R>, lambda x: math.fmod(x, 2))
        Apply(<R>, lambda x: math.copysign(1, x)); Apply(<R>, lambda x: (x > 0) + (x > -1) - 0.5)
        Apply(<R>, lambda x: ~(x > 0) * 0.5); Apply(<R>, lambda x: -(x > 0) + (not x > 1))
        Apply(<I>, lambda k: 2**k if abs(k) < 5 else 0); Apply(<I>, <R>, lambda k, x: k % -2 * x)
        Apply(<V>, lambda v: max(v) - v[0]); Apply(<V>, lambda v: sum(x for x in v if x > 0))
        Apply(<V>, <K>, lambda v, k: v[k] - v[k - 1]); Apply(<V>, lambda v: sorted(v)[1])
        Apply(<V>, lambda v: ((v > 0) + (v > 1)).sum()); Apply(<V>, shifted)
        Apply(<R>, lambda x: x if isinstance(x, float) else -x); Apply(<R>, guarded)
        Apply([<R>, <R>], lambda xs: xs[0] * (xs[1] > 0)); Apply(<R>, lambda x: x * knob.value)
        Apply(<B>, <K>, lambda t, k: {True: 0.5, False: -1}[t] * len("ab" * k))
        sum(Normal(<R0> * t, <P0>) for t in range(3)); walk(<R>, <U>, 5)[-1]
        sum(<V1>[t] * t for t in range(3)); sum(np.exp(-<P1> * t) * <R1> for t in range(9))
        <J> @ <V>; np.mean(<C>); np.var(<J>); np.dot(<C>, <V>); (<V> * <C>).sum()
        2 * <C>.sum() - <J>.sum() / 2; np.where(<C>, <V>, 0).sum(); <V>[<V> > 0].sum()
        <M>[:, <K>][<B>]; <M>[..., <K>].sum(); <M>.T[<J>].sum(); np.trace(<Q>); np.linalg.det(<Q>)
        np.interp(<R>, [-1, 0, 2], [1, 3, 0]); np.polyval(<V>, np.tanh(<R>)); np.heaviside(<I>, 0.5)
        np.logaddexp.reduce(<V>); np.average(<V>, weights=<S>); <R> ** 2 / 4; Apply(<R>, np.tanh)
        Apply(<V>, np.sum); Apply(<I>, <K>, lambda i, k: i // (k + 1) + i % 2)
        Apply(<N>, lambda n: sum(range(min(n, 4)))); Apply(<N>, <R>, lambda n, x: x if n % 2 else n)
        Apply(<J>, <V>, lambda j, v: v[j].sum()); Apply(<C>, <V>, lambda c, v: v[c].sum())
        Apply(<C>, lambda c: (c + c).sum() + (~c).sum()); Apply(<V>, lambda v: v[np.argmax(v) - 1])
        Apply(<N>, <V>, lambda n, v: v[n % 3]); Apply(<R>, lambda x: [0.5, x][x > 0])
        Chain(<C>, lambda c: <R0> if c.any() else <dR0>)
        Chain(<J>, lambda j: Normal(j.sum(), 1, #))
        Chain(<B>, lambda t: Chain(<K0>, lambda k: <R0> * k if t else Constant(k))); noisy(<R>, <P>)
        stepped(<R>, <U>); scored(<R>, <B>); Chain(<B>, seen_if(<R>, <R>))""",
    "P": """<dP>; <dP>; <dP>; <dP>; <U> + 0.2; <K> + 0.5; 1 + <B>; np.exp(np.tanh(<R>)); <P> + <P>
        <P> * <U> + 0.1; np.sqrt(<P>); <P> ** <u>; <P> ** -0.5; abs(<R>) + 0.3; 1 / (0.2 + <P>)
        np.log1p(<P>) + 0.2; np.hypot(<R>, 1); <W>[<K>]; <W>.sum(); Knob(<p>, 0.1, 3)
        If(<B>, <P>, <dP>); If(<B>, <p>, <p>); Dist((1, <P>), (<P>, <p>)); <p> ** np.sin(<R>)
        Apply(<R>, lambda x: max(0.3, min(x, 2))); Apply(<P>, lambda s: math.pow(s, 0.3))
        Chain(<P>, lambda s: Gamma(3, 1 + s, #)); Constant([0.5, 1, 2])[<K>]""",
    "U": """<dU>; <dU>; <dU>; special.expit(np.arcsinh(<R>)); 1 - <U>; <U> * <U>; <S>[<K>]
        <P1> / (1 + <P1>); If(<B>, <U>, <u>); (1 + <K>) / 4; special.ndtr(np.sin(<R>))
        Apply(<R>, lambda x: 1 / (1 + math.exp(-math.atan(x)))); np.clip(<R>, 0.1, 0.9)""",
    "B": """<dB>; <dB>; <dB>; <dB>; <dB>; <dB>; <R> <cmp> <x>; <R> <cmp> <dR>; <I> <cmp> <i>; ~<B>
        <B> & <B>; <B> | <B>; <B> ^ <B>; <K> == <K>; <I> != <B>; <C>[<K>]; np.any(<C>); np.all(<C>)
        If(<B>, <dB>, <dB>); If(<B>, <B>, <b>); CPD(<K>, {0: <dB>, 1: <B>, 2: <dB>})
        If(<P1> < 1, Flip(<P1>, #), <B>); If(<K1> > 0, Flip(1 / <K1>, #), False); Chain(<U>, Flip)
        Chain(<R>, lambda x: Flip(0.8 if x > 0 else 0.3, #))
        Apply(<R>, <B>, lambda x, t: x > 0 and not t); Apply(<I>, lambda k: k in (1, -1))
        Apply(<V>, lambda v: any(x > 1 for x in v)); np.logical_and(<K>, <B>); either(<U>, <U>)""",
    "K": """<dK>; <dK>; <dK>; <dK>; <dK>; <I> % 3; <B> + <B>; 2 - <K>; <K> * <B>; np.minimum(<N>, 2)
        np.argmax(<V>); <J>[<K>]; If(<B>, <dK>, <K>); Dist((<P>, 0), (1, <K>), (<U>, 2))
        Chain(<K>, lambda k: Select(np.roll([1, 2, 4], k), #)); (<R> > 0) + (<R> > 1)
        Apply(<R>, lambda x: int(x) % 3); Apply(<U>, lambda p: math.floor(2.9 * p))
        np.searchsorted([-0.45, 0.45], <R>); Constant([2, 0, 1])[<K>]; <K> & 1""",
    "N": """<dN>; <dN>; <dN>; <K>; <N> + <K>; <C>.sum(); abs(<I>); <N> // 2; <K> ** 2; 2 ** <K>
        If(<B>, <dN>, 0); <K> | <B>; <K> ^ <K>; tosses(<u>)""",
    "I": """<dI>; <dI>; <N>; <K> - <N>; -<K>; <I> // 2; <I> // -2; <I> % -3; <I> * <I>; -<B>
        (-1) ** <K>; np.sign(<I>); np.fmod(<I>, 2); Apply(<R>, round); Apply(<R>, math.ceil)
        Apply(<I>, lambda k: int(k / 2)); Apply(<I>, lambda k: ~k); <I> & 3
        Apply(<N>, lambda n: ~n)""",
    "V": """<dV>; <dV>; <dV>; <dV>; <dV>; <dV>; <W>; <J>; <V> + <R>; <V> * <S>; <V> - <C>; <V> / <W>
        <R> * <v>; np.tanh(<V>); <V>[::-1]; <V>[<J>]; <V>[[2, 0, 0]]; np.cumsum(<V>); <V> % <p>
        np.stack([<R>, <R>, <R>]); If(<C>, <V>, <R>); If(<B>, <V>, <dV>)
        np.where(<V> > 0, <V>, <r>); If(<V1> > 0, np.log(<V1>), 0); <M>[<B>]; np.sum(<M>, axis=0)
        <Q> @ <V>; np.sort(<V>); Ordered(Normal(<R>, <P>, shape=3), #)
        Ordered(Normal([-1, 0, 1], <p>), #); np.concatenate([<V>[1:], <V>[:1]])
        np.linalg.solve(<Q>, <V>); np.maximum(<V>, <R>); Dist((<U>, <V>), (0.5, <dV>))
        np.roll(<V>, 1); np.roll(<V>, <K>); <V1> - np.mean(<V1>)
        Apply(<V>, <R>, lambda v, x: v * x if x > 0 else -v); <C> + <C>; <M>[<C> * 1, <J>]
        <J>[::-1] * <V>; <V>[<J>[<J>]]; <M>[<B>, <J>]; <M>.T[<J>, 0]; <M>[:, <J>][0]
        <M>.T[<J>][:, 1]; <Q>[<J>, <J>]; <Q>[<K>]; <Q>[:, <K>]; <Q>[<J>, np.arange(3)]
        np.diagonal(<Q>[<J>]); np.cumsum(<J>); np.clip(<J>, <K>, 2); np.where(<C>, <J>, <V>)
        np.where(<B>, <V>, <R>); <V> // <W>; <W> ** <J>; np.flip(<J>) - np.roll(<C>, 1); <J> / 2
        -<C>; np.sort(<J>); np.take(<V>, <J>); <C> * <R> + <K>; CPD(<K>, {0: <V>, 1: <dV>, 2: <J>})
        Chain(<B>, lambda t: <V0> if t else <dV0>); np.sum(<M> * <C>, axis=0); np.max(<M>, axis=0)
        np.stack(walk(<R>, <U>, 3)); <V>[np.argsort(<V>)]; np.sum(<J>[:, None] * <Q>, axis=0)
        np.sum(<J>[:, None] == <J>, axis=1); Apply(<V>, np.tanh)
        Apply(<R>, lambda x: np.array([x, 1, abs(x)])); Chain(<V>, lambda v: Normal(v, 1, #))""",
    "W": """<dW>; <dW>; np.exp(np.tanh(<V>)); <S> + 0.2; <W> * <P>; <J> + 0.5; If(<C>, <P>, <p>)
        <W>[<J>]; np.stack([<P>, <p>, <P>]); Ordered(Exponential(<P>, shape=3), #)""",
    "C": """<dC>; <dC>; <dC>; <V> > <x>; ~<C>; <C> & <B>; <C> ^ <C>; <J> == <K>; <C>[<J>]; <C>[::-1]
        <J> == [0, 1, 2]; <J> != <J>; If(<B>, <dC>, <C>); If(<C>, <dC>, <B>)
        Chain(<V>, lambda v: Flip(logit=v, #)); Flip(If(<C>, <u>, <U>), #)
        np.stack([<B>, <B>, <b>])""",
    "J": """<dJ>; <dJ>; <dJ>; <C> + <B>; (<J> + <K>) % 3; <J>[<J>]; If(<C>, <J>, <K>); 2 * <C>
        If(<B>, <dJ>, <J>); Select(abs(<Q>)[<J>] + 0.1, #); Binomial(<J>, <U>, #)
        np.stack([<K>, <K>, <k>]); Chain(<S>, lambda s: Select(s, shape=3, #))""",
    "S": """<dS>; <dS>; <dS>; <W1> / <W1>.sum(); If(<B>, <S>, <s>); <S>[::-1]
        Dirichlet(np.ones(3) * 2, shape=2, #)[<B>]""",
    "M": """<dM>; <dM>; np.stack([<V>, <V>]); <V>[:2, None] * <V>; <M> + <V>; <M> @ <Q>
        np.outer(<V>[1:], <S>); np.reshape(np.transpose(<M>), (2, 3)); If(<C>, <M>, <R>)""",
    "Q": """np.diag(<W>); <P> * <q>; np.outer(<S1>, <S1>) + <q>; If(<B>, <q>, <Q>)
        squared(LKJCholesky(3, 1 + <P>, #)) + 0.1 * np.eye(3)""",
    "seen": """<dR>.condition(<x>); <dR>.condition(<x>); <dR>.condition(<xs>); <dP>.condition(<y>)
        <dP>.condition(<ys>); <dU>.condition(<z>); <dB>.condition(<b>); <dB>.condition(<bs>)
        <dK>.condition(<k>); <dN>.condition(1 + <k>); <dN>.condition(<ns>); <dV>.condition(<xs>)
        <dV>.condition(<xs>); <dW>.condition(<ys>); <dC>.condition(<bs>); <dJ>.condition(<j>)
        <dS>.condition(<s>); <dM>.condition([<xs>, <xs>]); Poisson(<W>, #).condition(<ns>)
        Multinomial(4, <S>, #).condition([1, 0, 3]); Normal(<R>, <P>, #).condition(<x>)
        Normal(<R> + <R>, 1, #).condition(<x>); Normal(<V>, 1, #).condition(<xs>)
        Normal(<R>, 1, #).condition(<x>); Normal(<I>, 1, #).condition(<x>)
        Ordered(Normal(<R>, <P>, shape=3), #).condition([-0.4, 0.1, 1.2])
        (<dR> + <R>).condition(<x>); (<R> - <P> * <dR>).condition(<x>); (<dR> / <P>).condition(<x>)
        np.exp(<dR>).condition(<y>); np.log(<dP>).condition(<x>); (<dP> ** 2).condition(<y>)
        (<P> / <dP>).condition(<y>); special.expit(<dR>).condition(<z>); (<dR> ** 3).condition(<x>)
        np.sqrt(<dP>).condition(<y>); (-2 * <dV> + <V>).condition(<xs>); (2 ** <dR>).condition(<y>)
        np.exp(<dV>).condition(<ys>); <dV>[<k>].condition(<x>); <dV>[<K>].condition(<x>)
        <dV>[1:].condition([<x>, <x>]); (<dN> + <K>).condition(3); (2 * <dN>).condition(2)
        If(<B>, <dR>, <dR>).condition(<x>); If(<B>, <dR>, <dP>).condition(<x>)
        If(<B>, <dR> * 2, np.log(<dP>)).condition(<x>); If(<B>, 0, <dP>).condition(0)
        If(<B>, 0.0, <dR>).condition(0.0); If(<B>, 0, <dR>).condition(<x>)
        If(<B>, <dN>, <K>).condition(1); If(<C>, <dV>, <dV>).condition(<xs>)
        If(<B>, <dV>, <dV>).condition(<xs>); If(<R1> > 0, Normal(0, <R1>, #), <dR>).condition(<x>)
        Dist((<U>, <dR>), (<P>, <dR>)).condition(<x>); Dist((<U>, 0), (1, <dP>)).condition(<k>)
        CPD(<K>, {0: <dR>, 1: <dR>, 2: <dP>}).condition(<y>); Pair(<dR>, <B>).condition((<x>, <b>))
        ListModel([<dR>, <dP>]).condition([<x>, <y>]); np.stack([<dR>, <dR>, <dR>]).condition(<xs>)
        Chain(<R>, lambda x: Normal(x, <P0>, #)).condition(<x>)
        Chain(<K>, lambda k: Normal(<R0>, 1 + k, #) + k).condition(<x>)
        Chain(<R>, lambda x: Exponential(x, #) if x > 0 else Normal(x, 1, #)).condition(<y>)
        Apply(<dR>, lambda x: 2 * x + 1).condition(<x>); Apply(<dR>, math.exp).condition(<y>)
        noisy(<R>, <P>).condition(<x>); <R!>.condition(<x>); <V!>.condition(<xs>)
        <P!>.condition(<y>); <B!>.condition(<b>); <K!>.condition(<k>); <C!>.condition(<bs>)
        <N!>.condition(<n>); <K!>.condition(OneOf([0, 2])); <I!>.condition(NoneOf([1]))
        <R!>.condition(Between(-0.45, 1.7)); <P!>.condition(Between(0.45, 2.7))
        <N!>.condition(Between(1, 3)); <dR>.condition(Between(0.2, np.inf))
        <V!>.condition(Between(-1.5, 2.5)); <R!>.condition(lambda x: x > -0.2)
        (<R!> <cmp> <R>).condition(<b>); (<B> | <dB>).condition(True)
        <R!>.condition(lambda x: abs(x) < 1.5); <R!>.constrain(lambda x: 1 / (1 + x * x))
        <R!>.log_constrain(lambda x: -abs(x - 1)); <R!>.constrain(lambda x: 2 if x > 0.1 else 0.5)
        <K!>.constrain(lambda k: [1, 3, 0.5][k]); <V!>.log_constrain(lambda v: -np.tanh(v) ** 2)
        <B!>.constrain(lambda t: 1 + 2 * t)
        Pair(<R>, <K>).log_constrain(lambda p: -min(abs(p[0] - p[1]), 2))
        <R!>.log_constrain(lambda x: -opaque(x) ** 2); <U!>.constrain(lambda p: p)
        <R!>.intervene(<r>); <P!>.intervene(<p>); <B!>.intervene(<b>); <K!>.intervene(<k>)
        for y in <xs>: Normal(<R0>, <P0>).condition(y)
        for t in range(9): Normal(<R0> + <R0> * np.sin(t), <P0>).condition(t / 7)
        for t in range(9): Flip(logit=<V0>[t % 3] * (t - 4)).condition(t % 2 == 0)
        for t in range(6): If(Flip(<U0>), Normal(<R0>, 1), Normal(t, <P0>)).condition(t / 3)
        for x in walk(<R0>, <U0>, 4): Poisson(np.exp(np.tanh(x))).condition(1)
        Normal(<V>[<J>], <W>[<J>], #).condition(<xs>)
        Normal(If(<C>, <R>, <V>), 1, #).condition(<xs>)
        MultivariateNormal(<V> * <C>, <Q>, #).condition(<xs>); <C>.sum().condition(<k>)
        <J!>.condition([<k>, <gap>, <k>]); <J>[<K>].condition(<k>); <C>[<k>].condition(<b>)
        (<C>.sum() > 1).condition(<b>); (<J>.sum() * <R>).log_constrain(np.tanh)
        <J!>.constrain(lambda j: 1 + j); <C!>.log_constrain(lambda c: c.sum())
        <J!>.condition(Between(0, 1)); (<V> > <R>).condition(<bs>)
        <V!>.condition(lambda v: v[0] < v[1]); <N!>.constrain(lambda n: 0.7**n)
        <dV>[::-1].condition(<xs>); (<dV> * <W>[<J>]).condition(<xs>); <dM>[<B>].condition(<xs>)
        If(<B>, If(<B>, <dR>, <dP>), -<dP>).condition(<x>)
        If(<C>, 0, <dW>).condition([0, <y>, <y>]); If(<B>, <R!>, <dR>).condition(<x>)
        If(<B>, <dR>, <R!> + 1).condition(<x>); (<R!> - <R!>).condition(0)
        (<dR> * <K>).condition(<x>); (<dP> * <B>).condition(0); abs(<dP>).condition(<y>)
        stepped(<dR>, <U>).condition(<x>); If(<B>, <dR>, <dP>).condition(Between(0.2, 1.1))
        If(<B>, <dK>, <K!>).condition(<k>); CPD(<K>, {0: <dB>, 1: <B!>, 2: <b>}).condition(<b>)
        Dist((<u>, <dV>), (<P>, <dV>)).condition(<xs>); Dist((1, <dC>), (<P>, <dC>)).condition(<c>)
        Dist((<U>, Normal(<v>, <p>)), (1, Laplace(<r>, <w>))).condition(<xs>)
        If(<dB>, <dJ>, <j>).condition(<j>)
        If(<dB>, Poisson(<w>), Poisson(<p>, shape=3)).condition(<ns>)
        If(<B>, <dS>, <dS>).condition(<s>)
        If(<dB>, Normal(<r>, <p>), If(<dB>, Gamma(2, <p>), Cauchy(<r>, 1))).condition(<x>)
        (If(<B>, <dV>, <dV>) * <P>).condition(<xs>); If(<B>, <dM>, <dM>).condition([<xs>, <xs>])
        Chain(<B>, lambda t: Normal(<v> * t, <p>)).condition(<xs>)
        If(<C>, <dJ>, <dJ>).condition(<j>); <J!>.intervene(<j>); <C!>.intervene(<c>)
        <N!>.intervene(<n>); <V!>.intervene(<v>)""",
}
CHOICES = {
    kind: [rule.strip() for rule in re.split("[;\n]", rules)] for kind, rules in RULES.items()
}
STATEMENTS = "RRRRRRPPPUBBBKKNIVVVWCJSMQ"
SLOT = re.compile(r"<([A-Za-z]+)([01!]?)>")


def opaque(x):
    return float(f"{math.atan(x):.17g}")


def guarded(x):
    try:
        return math.sqrt(x)
    except ValueError:
        return -1.0


def shifted(v):
    out = v * 1.0
    out[0] = out[1] + 1
    return out.sum()


def squared(factor):
    return factor @ np.transpose(factor)


def noisy(mean, sd):
    return mean + sd * ppl.Normal(0, 1)


def walk(start, keep, steps):
    states = [start]
    for _ in range(steps - 1):
        states.append(ppl.Normal(keep * states[-1], 1))
    return states


def tosses(p):
    return ppl.Chain(ppl.Flip(0.5 + p / 2), lambda heads: 0 if heads else tosses(p) + 1)


def seen_if(x, y):
    def branch(test):
        if test:
            ppl.Normal(x, 2).condition(0.5)
        return x if test else y

    return branch


@ppl.program
def stepped(start, chance):
    x = yield start
    if (yield ppl.Flip(chance)):
        x = yield ppl.Normal(x, 1, name="step")
    return x


@ppl.program
def scored(mean, test):
    x = yield mean
    yield ppl.Normal(x, 1.5).condition(0.4)
    if (yield test):
        yield ppl.factor(-min(x * x, 2))
    return x / 2


@ppl.program
def either(p, q):
    a, b = (yield ppl.Flip(p)), (yield ppl.Flip(q))
    yield ppl.require(a or b)
    return a


class Writer:
    """Writes one script. `made` holds the names of the models of each type."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.plainly = self.rng.choice([0, 0, 0, 0.5])  # the share of arguments made constant
        self.lines, self.made, self.names = [], {kind: [] for kind in STATEMENTS}, 0

    def write(self):
        rng = self.rng
        for _ in range(rng.randint(1, 5)):
            self.assign(rng.choice(STATEMENTS), 1)
        for _ in range(rng.randint(1, 3)):
            self.lines.append(self.expand("seen", 1))
        names = [name for names in self.made.values() for name in names]
        self.lines.append(
            f"report = {sorted(rng.sample(names, rng.randint(1, min(3, len(names)))))}"
        )
        return "\n".join(self.lines)

    def assign(self, kind, depth):
        text = self.expand(kind, depth)
        self.made[kind].append(name := f"{kind.lower()}{len(self.lines)}")
        self.lines.append(f"{name} = {text}")
        return name

    def expand(self, kind, depth):
        same = {}

        def fill(match):
            if match[2] != "1":
                return self.part(match[1], match[2], depth)
            return same.get(match[0]) or same.setdefault(match[0], self.part(match[1], "!", depth))

        return re.sub("#", self.name, SLOT.sub(fill, self.rng.choice(CHOICES[kind])))

    def name(self, _):
        self.names += 1
        return f'name="x{self.names}"'

    def part(self, kind, mark, depth):
        """The text for a slot. A mark asks for a model with a name, outside any function."""
        rng = self.rng
        if kind in self.made and not mark and self.plainly > rng.random():
            return f"Constant({self.expand(kind.lower(), 0)})"
        if kind not in self.made:
            return self.expand(kind, depth - (kind[0] == "d") * rng.randint(0, 1))
        if self.made[kind] and rng.random() < 0.7:
            return rng.choice(self.made[kind])
        if depth > 0 and rng.random() < 0.7:
            if mark or rng.random() < 0.6:
                return self.assign(kind, depth - 1)
            return f"({self.expand(kind, depth - 1)})"
        if mark or (depth >= 0 and rng.random() < 0.4):
            return self.assign(kind, -1) if kind == "Q" else self.draw(kind)
        return f"Constant({self.expand(kind.lower(), 0)})"

    def draw(self, kind):
        text = self.expand(f"d{kind}", -1)
        self.made[kind].append(name := f"{kind.lower()}{len(self.lines)}")
        self.lines.append(f"{name} = {text}")
        return name


def random_source(seed):
    return Writer(seed).write()


def build(source):
    scope = {name: getattr(ppl, name) for name in ppl.__all__ if name[0].isupper()}
    scope |= globals() | {"special": special, "knob": ppl.Knob(0.75, 0, 1)}
    exec(source, scope)
    return {name: scope[name] for name in scope["report"]}

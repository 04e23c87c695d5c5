"""JAX and Keras are imported inside the tests, once their environment variables are set."""

import itertools

import numpy as np


def test_keras_fits_and_evaluates(client):
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.5), loss, metrics=["accuracy"])
    stream, validation = client.stream(batch_size=9), client.evaluate("val", batch_size=4)
    history = model.fit(
        (tuple(batch) for batch in stream),
        steps_per_epoch=stream.steps_per_epoch,
        validation_data=(tuple(batch) for _ in itertools.count() for batch in validation),
        validation_steps=len(validation),
        epochs=4,
        shuffle=False,
        verbose=0,
    ).history
    assert int(model.optimizer.iterations) == 4 * 5
    assert history["loss"][-1] < history["loss"][0] / 2
    assert history["val_accuracy"][-1] == 1


def test_jax_trains(client):
    import jax
    import jax.numpy as jnp

    def logits(weights, images):
        return images.mean((1, 2)) @ weights

    def loss(weights, images, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits(weights, images)), labels[:, None], 1).mean()

    step = jax.jit(lambda weights, images, labels: weights - 0.5 * jax.grad(loss)(weights, images, labels))
    weights = jnp.zeros((3, 3))
    for images, labels in client.stream(batch_size=9, epochs=3):
        weights = step(weights, images, labels)
    right = [logits(weights, images).argmax(1) == labels for images, labels in client.evaluate("val", batch_size=4)]
    assert np.concatenate(right).tolist() == [True] * 15


def test_arrays_that_jax_holds_never_change(client):
    """On the CPU, JAX may use a batch's memory as it is, and batches of this size are made in recycled memory."""
    import jax

    options = {"batch_size": 9, "size": 64, "epochs": 3}
    held = [jax.device_put(images) for images, _ in client.stream(**options)]
    for array, (images, _) in zip(held, client.stream(**options), strict=True):
        assert np.array_equal(array, images)

create table orders (
    item text not null,
    price integer not null,
    quantity integer not null check (quantity > 0)
);

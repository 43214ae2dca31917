mod planning;
mod recorded;
mod shop;
mod text;
